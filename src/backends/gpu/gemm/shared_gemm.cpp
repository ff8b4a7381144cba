// The "shared" FMA kernel. The group's threads form a rectangle, and each keeps a few 4 by 4 blocks
// of the tile in registers. Shared memory is double-buffered: while they multiply one step from one
// half, the next step is on its way to the other.

#include <algorithm>

#include "backends/gpu/gemm/fma_skeleton.h"
#include "backends/gpu/gemm/thread_grid.h"

namespace numweft::gpu {
namespace {

/// The threads along one side of a tile. A thread's share is as near to square as it can be.
int threads_along(int side, const FmaForm::Tiling& config) {
  const int shorter = std::min(config.rows, config.columns);
  const int longer = std::max(config.rows, config.columns);
  const int along_shorter = shorter % 64 == 0 && longer < 4 * shorter ? 16
                            : shorter % 32 == 0                       ? 8
                                                                      : 4;
  return side == shorter ? along_shorter : ir::kGroupSize / along_shorter;
}

/// Transposes the 4 by 4 block whose rows are the `quad`s of one column of a warp's threads.
Values transposed_across_lanes(KernelBuilder& builder, Values quad) {
  for (const int gap : {1, 2}) {
    const int lanes = ThreadGrid::kRowBits[gap / 2];
    const Value is_later = (builder.thread() & lanes) != 0;
    for (const int i : {0, 3 - gap}) {
      const Value other = builder.shuffle(ir::select(is_later, quad[i], quad[i + gap]), lanes);
      quad[i] = ir::select(is_later, other, quad[i]);
      quad[i + gap] = ir::select(is_later, quad[i + gap], other);
    }
  }
  return quad;
}

/// An array in shared memory that is read and written in vectors. Complex numbers have a plane for
/// each part, so that they move in vectors as wide as those of real ones.
class Planes {
 public:
  Planes(KernelBuilder& builder, DType dtype, int length) {
    for (int i = 0; i < (is_complex(dtype) ? 2 : 1); ++i)
      planes_.push_back(builder.shared(real_dtype(dtype), length));
  }

  int vector_width() const { return std::min(kQuad, kVectorBytes / itemsize(planes_[0].type())); }

  Values load(Value index, int count) const {
    Values values = planes_[0].load(index, count);
    if (planes_.size() == 1) return values;
    const Values imaginary = planes_[1].load(index, count);
    for (int i = 0; i < count; ++i) values[i] = ir::complex(values[i], imaginary[i]);
    return values;
  }

  void store(Value index, const Values& values) const {
    if (planes_.size() == 1) return planes_[0].store(index, values);
    for (const bool is_real : {true, false}) {
      Values parts;
      for (const Value value : values) parts.push_back(is_real ? ir::real(value) : ir::imag(value));
      planes_[is_real ? 0 : 1].store(index, parts);
    }
  }

 private:
  std::vector<ir::Memory> planes_;
};

/// One operand's way from memory to registers. Shared memory holds it with k as the slow index.
class Stager {
 public:
  Stager(FmaSkeleton& skeleton, const FmaSkeleton::Tile& tile, bool is_a)
      : skeleton_(skeleton),
        tile_(tile),
        is_a_(is_a),
        operand_(is_a ? skeleton.form.a : skeleton.form.b),
        padding_(is_a ? identity_of(skeleton.form.semiring, operand_.form.dtype) : Scalar(0)),
        side_(is_a ? skeleton.form.config.rows : skeleton.form.config.columns),
        depth_(skeleton.form.config.depth),
        // The padding spreads the stores of an operand that lies along k over the banks.
        pitch_(side_ + kQuad),
        width_(2 * side_ * depth_ >= operand_.width() * ir::kGroupSize ? operand_.width() : 1),
        shared_(skeleton.builder, skeleton.accumulator(), 2 * depth_ * pitch_) {
    const int per_line = (operand_.is_k_major ? depth_ : side_) / width_;
    const Value thread = skeleton.builder.thread();
    const Value first = is_a ? tile.row : tile.column;
    const Value last = (is_a ? skeleton.m : skeleton.n) - (operand_.is_k_major ? 1 : width_);
    // The last round fetches a step that it never uses, and k may be shorter than a step.
    const Value last_depth = tile.depth_end - tile.depth_begin - (operand_.is_k_major ? width_ : 1);
    const int count = side_ * depth_ / width_;
    for (int first_chunk = 0; first_chunk < count; first_chunk += ir::kGroupSize) {
      // Spare threads move the last chunk again.
      const bool is_regular =
          ir::kGroupSize % per_line == 0 && first_chunk + ir::kGroupSize <= count;
      const Value chunk = ir::minimum(thread + first_chunk, count - 1);
      const Value along = (is_regular ? thread & (per_line - 1) : chunk % per_line) * width_;
      const Value line = is_regular ? thread / per_line + first_chunk / per_line : chunk / per_line;
      const Value outer = operand_.is_k_major ? line : along;
      const Value depth = operand_.is_k_major ? along : line;
      // Past an edge, a thread reads the last row or column again; its results are dropped.
      const Value source = ir::minimum(first + skeleton.index(outer), last);
      const Value within = ir::minimum(skeleton.index(depth), last_depth);
      chunks_.push_back({outer, depth, source, skeleton.offset_of(is_a, tile, source, within)});
    }
  }

  /// The step that is cut short comes first, and starts before the tile's part of k. Both operands
  /// are padded there, so no infinity meets the padding.
  std::vector<Values> fetch_first(Value first_k) const {
    const Values padding(width_, skeleton_.builder.constant(operand_.form.dtype, padding_));
    std::vector<Values> fetched;
    for (const Chunk& chunk : chunks_) {
      const Value k = first_k + skeleton_.index(chunk.depth);
      const auto load = [&] { return skeleton_.load(is_a_, tile_, chunk.source, k, width_); };
      fetched.push_back(skeleton_.builder.guarded((k >= tile_.depth_begin) & (k < tile_.depth_end),
                                                  load, padding));
    }
    return fetched;
  }

  /// Every later step is whole, so the main loop has no branch.
  std::vector<Values> fetch(Value first_k) const {
    std::vector<Values> fetched;
    for (const Chunk& chunk : chunks_)
      fetched.push_back(skeleton_.load_further(is_a_, chunk.offset, first_k, width_));
    return fetched;
  }

  void stage(Value half, const std::vector<Values>& fetched) const {
    for (size_t i = 0; i < chunks_.size(); ++i) {
      const Value start = half * (depth_ * pitch_) + chunks_[i].depth * pitch_ + chunks_[i].outer;
      Values values = fetched[i];
      for (Value& value : values) value = ir::cast(value, skeleton_.accumulator());
      const int run = operand_.is_k_major ? 1 : std::min(width_, vector_width());
      for (int lane = 0; lane < width_; lane += run) {
        shared_.store(start + lane * (operand_.is_k_major ? pitch_ : 1),
                      Values(values.begin() + lane, values.begin() + lane + run));
      }
    }
  }

  /// A thread's elements at one k.
  Values fragment(Value half, Value position, int k) const {
    const Value start = half * (depth_ * pitch_) + position * kQuad;
    Values values;
    for (int band = 0; band < side_; band += kQuad * threads_along(side_, skeleton_.form.config)) {
      for (int lane = 0; lane < kQuad; lane += vector_width()) {
        const Values run = shared_.load(start + (k * pitch_ + band + lane), vector_width());
        values.insert(values.end(), run.begin(), run.end());
      }
    }
    return values;
  }

 private:
  struct Chunk {
    /// Its place in the tile.
    Value outer;
    Value depth;
    /// The row of a, or column of b, that it is read from.
    Value source;
    /// Where it would be in memory for a step that starts at 0.
    Value offset;
  };

  int vector_width() const { return shared_.vector_width(); }

  FmaSkeleton& skeleton_;
  const FmaSkeleton::Tile& tile_;
  bool is_a_;
  FmaOperand operand_;
  Scalar padding_;
  int side_;
  int depth_;
  int pitch_;
  int width_;
  Planes shared_;
  std::vector<Chunk> chunks_;
};

void multiply_tile(FmaSkeleton& skeleton, int subgroup) {
  KernelBuilder& builder = skeleton.builder;
  const FmaForm::Tiling& config = skeleton.form.config;
  const FmaSkeleton::Tile tile = skeleton.locate(skeleton.index(builder.group()));
  const Stager a(skeleton, tile, true);
  const Stager b(skeleton, tile, false);
  const int down = threads_along(config.rows, config);
  const int across = threads_along(config.columns, config);
  const ThreadGrid place(builder.thread(), across);
  const Value y = place.row;
  const Value x = place.column;

  const std::vector<ir::Variables> sums =
      skeleton.new_sums(config.rows / down, config.columns / across);
  const ir::Variable current(builder.constant(int32, 0));
  const Value steps = (tile.depth_end - tile.depth_begin + (config.depth - 1)) / config.depth;
  const Value begin = tile.depth_end - steps * config.depth;
  const Value last_step = ir::maximum(tile.depth_end - config.depth, tile.depth_begin);
  const auto stage = [&](Value half, const auto& from_a, const auto& from_b) {
    a.stage(half, from_a);
    b.stage(half, from_b);
    builder.barrier();
  };
  const std::vector<Values> first_of_a = a.fetch_first(begin);
  stage(current.get(), first_of_a, b.fetch_first(begin));
  builder.loop(begin, tile.depth_end, config.depth, [&](Value first_k) {
    const Value half = current.get();
    const Value next_k = ir::minimum(first_k + config.depth, last_step);
    const std::vector<Values> next_of_a = a.fetch(next_k);
    const std::vector<Values> next_of_b = b.fetch(next_k);
    for (int k = 0; k < config.depth; ++k) {
      const Values from_a = a.fragment(half, y, k);
      skeleton.accumulate(sums, from_a, b.fragment(half, x, k));
    }
    stage(half ^ 1, next_of_a, next_of_b);
    current.set(half ^ 1);
  });

  // Without vector stores, a warp's store would write every fourth element of four rows. After an
  // exchange among its threads, it writes 32 neighbours in one row.
  const bool exchanges = skeleton.form.c.step == OperandForm::Step::kAdjacent && subgroup >= 32 &&
                         across >= 8 && itemsize(skeleton.accumulator()) == 4;
  for (int i = 0; i < std::ssize(sums); ++i) {
    const auto row_of = [&](Value owner) {
      return tile.row + skeleton.index(owner * kQuad + (i / kQuad * kQuad * down + i % kQuad));
    };
    const Values values = ir::get(sums[i]);
    for (int j = 0; j < std::ssize(values); j += kQuad) {
      const Value column = tile.column + skeleton.index(x * kQuad + j * across);
      const Values quad(values.begin() + j, values.begin() + j + kQuad);
      if (!exchanges) {
        skeleton.store(tile, row_of(y), column, quad);
        continue;
      }
      const Values own = transposed_across_lanes(builder, quad);
      for (int lane = 0; lane < kQuad; ++lane)
        skeleton.store(tile, row_of((y & -4) + lane), column + skeleton.index(y & 3), {own[lane]});
    }
  }
}

}  // namespace

ir::Kernel build_shared_gemm(const FmaForm& form, int subgroup) {
  FmaSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  if (form.is_conditional) {
    builder.when(builder.read_buffer(int32).load(builder.constant(int32, 0)) != 0,
                 [&] { multiply_tile(skeleton, subgroup); });
  } else {
    multiply_tile(skeleton, subgroup);
  }
  return builder.finish("matmul_shared", 2);
}

}  // namespace numweft::gpu
