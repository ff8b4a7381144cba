// Where each format of block_formats.cuh keeps its codes and its scales. All kernels decode with
// these two functions: on CUDA registers, on CPU vectors, and on values of the kernel language.
// This file has no guard, because the CPU includes it once for each instruction set.
//
// `Block` reads one block, of one row or of several rows at once. It has:
//
//   header(i), tail()    word i, and the tail in the low bits of a word
//   quad, codes(i)       which quad of a half is wanted, from 0 to 3, and word i + quad
//   choose(c, a, b)      a if the condition holds, or else b
//   to_float(word), from_float16(word), from_float32(word)
//                        a word as an integer, its low half as a float16, and all of it as a
//                        float32
//
// `group` and `half` are unsigned numbers, or values of the kernel language.

/// The four codes of a quad, one in each byte.
template <class Block, class Index>
__attribute__((always_inline)) inline auto decode_codes(BlockFormat format, const Block& block,
                                                        Index group, Index half) {
  const auto nibbles = [&](auto word, auto upper) __attribute__((always_inline)) {
    return (block.codes(word) >> (upper * 4U)) & 0x0F0F0F0FU;
  };
  // The product moves four adjacent bits to bit 4 of four bytes.
  const auto fifth_bits = [&](unsigned word) __attribute__((always_inline)) {
    const auto bits = (block.header(word) >> (half * 16U + block.quad * 4U)) & 15U;
    return (bits * 0x02040810U) & 0x10101010U;
  };
  const auto run = half * 4U;
  switch (format) {
    case BlockFormat::kQ8_0: return block.codes(run) ^ 0x80808080U;
    case BlockFormat::kQ4_1: return nibbles(1U, half);
    case BlockFormat::kQ5_0: return nibbles(1U, half) | fifth_bits(0);
    case BlockFormat::kQ5_1: return nibbles(2U, half) | fifth_bits(1);
    case BlockFormat::kQ4_K: return nibbles(4U + (group >> 1U) * 8U + run, group & 1U);
    case BlockFormat::kQ5_K:
      return nibbles(12U + (group >> 1U) * 8U + run, group & 1U) |
             (((block.codes(4U + run) >> group) & 0x01010101U) << 4U);
    case BlockFormat::kQ6_K: {
      const auto part = group >> 2U;
      const auto high_bits = block.codes(32U + part * 8U + run) >> ((group & 3U) * 2U);
      return nibbles(part * 16U + (group & 1U) * 8U + run, (group >> 1U) & 1U) |
             ((high_bits & 0x03030303U) << 4U);
    }
    default: return nibbles(0U, half);
  }
}

template <class Float>
struct BlockScales {
  Float scale;
  /// Only a format that has an offset gives this a meaning.
  Float offset;
};

template <class Block, class Index>
__attribute__((always_inline)) inline auto decode_scales(BlockFormat format, const Block& block,
                                                         Index group, Index half) {
  using Scales = BlockScales<decltype(Block::to_float(block.tail()))>;
  switch (format) {
    case BlockFormat::kQ4_1:
    case BlockFormat::kQ5_1:
      return Scales{Block::from_float16(block.header(0U)),
                    Block::from_float16(block.header(0U) >> 16U)};
    case BlockFormat::kQ4_K:
    case BlockFormat::kQ5_K: {
      // The first four groups have six bits in a byte of word 1 or 2. The others have the two bits
      // that are left there, and four more in word 3.
      const auto factor = [&](unsigned word) __attribute__((always_inline)) {
        const auto early = block.header(word);
        const auto late =
            ((block.header(3U) >> (word * 4U - 4U)) & 0x0F0F0F0FU) | ((early >> 2U) & 0x30303030U);
        return Block::to_float((Block::choose(group < 4U, early, late) >> ((group & 3U) * 8U)) &
                               63U);
      };
      return Scales{Block::from_float16(block.header(0U)) * factor(1),
                    Block::from_float16((block.header(0U) >> 16U) ^ 0x8000U) * factor(2)};
    }
    case BlockFormat::kQ6_K: {
      const auto byte = block.header(48U + (group >> 1U)) >> ((group & 1U) * 16U + half * 8U);
      const auto scale =
          Block::from_float16(block.tail()) * (Block::to_float((byte & 255U) ^ 128U) - 128.0F);
      return Scales{scale, scale};
    }
    case BlockFormat::kMxfp4: {
      // 2^(tail - 128) may be subnormal, so it is the product of two normal powers of two.
      const auto exponent = block.tail() & 255U;
      const auto scale = Block::from_float32(((exponent + 126U) >> 1U) << 23U) *
                         Block::from_float32(((exponent + 127U) >> 1U) << 23U);
      return Scales{scale, scale};
    }
    default: {
      const auto scale = Block::from_float16(block.tail());
      return Scales{scale, scale};
    }
  }
}
