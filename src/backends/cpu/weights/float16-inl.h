// Widens a vector of float16. It is included once for each instruction set, inside its namespace.

/// `bits` has a uint16 for each lane of `floats`.
template <class Tag, class Bits>
HWY_INLINE hn::Vec<Tag> widen_float16(Tag floats, Bits bits) {
  const auto wide = hn::PromoteTo(floats, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
  if constexpr (HWY_TARGET != HWY_SSE2) return wide;
  // With no instruction for this, Highway makes ordinary numbers of infinity and NaN.
  const auto is_special = hn::Ge(hn::Abs(wide), hn::Set(floats, 65536.0F));
  return hn::Or(wide, hn::IfThenElseZero(is_special, hn::Inf(floats)));
}
