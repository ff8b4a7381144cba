#ifdef __x86_64__
#include "backends/cpu/map/vector_instructions.h"

#include <bit>

#include "backends/cpu/map/vector_code.h"

namespace numweft::cpu {
namespace {

using ir::Op;
using Xbyak::Opmask;
using Xbyak::Xmm;

bool is_wide_number(DType type) {
  return (is_integer(type) || is_real_float(type)) && itemsize(type) >= 4;
}
bool is_comparison(Op op) { return op >= Op::kEqual && op <= Op::kLessEqual; }

/// The immediate of a comparison of floats, or of integers.
uint8_t predicate_of(Op op, bool of_floats) {
  constexpr std::array<uint8_t, 4> kOfFloats{0, 4, 17, 18};
  constexpr std::array<uint8_t, 4> kOfIntegers{0, 4, 1, 2};
  return (of_floats ? kOfFloats : kOfIntegers)[static_cast<int>(op) - static_cast<int>(Op::kEqual)];
}

}  // namespace

bool VectorCode::has_instruction(const ir::Node& node, const std::array<DType, 3>& operands) {
  const DType from = operands[node.args.size() - 1];
  const DType to = node.type;
  const auto is_whole = [](DType type) {
    return type == bool_ || is_wide_number(type) || is_half(type);
  };
  switch (node.op) {
    case Op::kCast:
      if (is_half(from) || is_half(to)) return from == float32 || to == float32;
      return is_whole(to) && (is_whole(from) || is_integer(from));
    case Op::kBitcast: return is_whole(to) && is_whole(from) && to != bool_ && from != bool_;
    case Op::kSelect: return is_whole(to);
    case Op::kComplex:
    case Op::kReal:
    case Op::kImag: return true;
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
    case Op::kEqual:
    case Op::kNotEqual: return from == bool_ || is_wide_number(from);
    case Op::kDivide:
    case Op::kFma:
    case Op::kNegate: return from == float32 || from == float64;
    case Op::kFunction: return static_cast<ir::Function>(node.immediate) <= ir::Function::rint;
    case Op::kAdd:
    case Op::kSubtract:
    case Op::kMultiply:
    case Op::kMinimum:
    case Op::kMaximum:
    case Op::kShiftLeft:
    case Op::kShiftRight:
    case Op::kLess:
    case Op::kLessEqual: return is_wide_number(from);
    default: return false;
  }
}

// The instruction for lanes of 64 bits if `is_wide`, and otherwise that for lanes of 32.
#define NUMWEFT_BY_WIDTH(narrow, wide, ...) (is_wide ? wide(__VA_ARGS__) : narrow(__VA_ARGS__))

Xmm VectorInstructions::vector(int number, int lane_bytes) const {
  const int bytes = lanes * lane_bytes;
  if (bytes == 64) return Xbyak::Zmm(number);  // NOLINT(cppcoreguidelines-slicing): it adds no data
  return bytes == 32 ? Xbyak::Ymm(number) : Xmm(number);
}

void VectorInstructions::print_constants() {
  align(8);
  for (auto& [bits, label] : constants_) {
    L(label);
    dq(bits);
  }
  for (auto& [choices, label] : permutations_) {
    L(label);
    db(choices.data(), choices.size());
  }
}

void VectorInstructions::broadcast(Register to, const Xbyak::Address& word) {
  if (to.type == bool_) return kmovw(Opmask(to.number), word);
  const bool is_wide = itemsize(to.type) == 8;
  NUMWEFT_BY_WIDTH(vpbroadcastd, vpbroadcastq, vector(to), word);
}

Xmm VectorInstructions::filled(DType type, uint64_t bits) {
  broadcast({0, type}, constant(bits));
  return vector({0, type});
}

void VectorInstructions::load(Register to, const Xbyak::RegExp& from, bool is_partial) {
  const int size = itemsize(to.type);
  if (to.type == bool_) {
    vmovdqu8(xmm0 | tail | T_z, ptr[from]);
    return vptestmb(Opmask(to.number), xmm0, xmm0);
  }
  const Xmm x = is_partial ? vector(to) | tail | T_z : vector(to);
  const bool is_wide = size == 8;
  if (size >= 4) return NUMWEFT_BY_WIDTH(vmovdqu32, vmovdqu64, x, ptr[from]);
  if (is_signed_integer(to.type))
    return size == 1 ? vpmovsxbd(x, ptr[from]) : vpmovsxwd(x, ptr[from]);
  size == 1 ? vpmovzxbd(x, ptr[from]) : vpmovzxwd(x, ptr[from]);
}

void VectorInstructions::store(const Xbyak::RegExp& to, Register from, bool is_partial) {
  if (from.type == bool_) {
    vpbroadcastb(xmm0 | Opmask(from.number) | T_z, constant(1));
    return vmovdqu8(ptr[to] | tail, xmm0);
  }
  const Xbyak::Address place = is_partial ? ptr[to] | tail : ptr[to];
  const bool is_wide = itemsize(from.type) == 8;
  is_half(from.type) ? vpmovdw(place, vector(from))
                     : NUMWEFT_BY_WIDTH(vmovdqu32, vmovdqu64, place, vector(from));
}

void VectorInstructions::permute(Register to, Register first, Register second,
                                 FunctionRef<int(int)> choose) {
  std::array<uint8_t, 16> choices{};
  for (int lane = 0; lane < lanes; ++lane) choices[lane] = choose(lane);
  const bool is_wide = itemsize(to.type) == 8;
  NUMWEFT_BY_WIDTH(vpmovzxbd, vpmovzxbq, vector(to), ptr[rip + permutations_[choices]]);
  NUMWEFT_BY_WIDTH(vpermi2ps, vpermi2pd, vector(to), vector(first), vector(second));
}

Opmask VectorInstructions::tail_of_parts(int half) {
  // Read as bytes, a lane of 16 bits gives its bit of the mask twice.
  vpmovm2w(ymm1, tail);
  vpmovb2m(k2, ymm1);
  kshiftrd(k2, k2, half * lanes);
  return k2;
}

void VectorInstructions::load_parts(Register to, const Xbyak::RegExp& from, bool is_imaginary,
                                    bool is_partial) {
  const bool is_wide = itemsize(to.type) == 8;
  for (const int half : {0, 1}) {
    const Xmm x = vector({half, to.type});
    NUMWEFT_BY_WIDTH(vmovups, vmovupd, is_partial ? x | tail_of_parts(half) | T_z : x,
                     ptr[from + half * x.getBit() / 8]);
  }
  permute(to, {0, to.type}, {1, to.type}, [&](int lane) { return 2 * lane + int{is_imaginary}; });
}

void VectorInstructions::store_complex(const Xbyak::RegExp& to, Register real, Register imaginary,
                                       bool is_partial) {
  const bool is_wide = itemsize(real.type) == 8;
  const Register mixed{0, real.type};
  for (const int half : {0, 1}) {
    permute(mixed, real, imaginary,
            [&](int lane) { return (half * lanes + lane) / 2 + lane % 2 * lanes; });
    const Xbyak::Address place = ptr[to + half * vector(mixed).getBit() / 8];
    NUMWEFT_BY_WIDTH(vmovups, vmovupd, is_partial ? place | tail_of_parts(half) : place,
                     vector(mixed));
  }
}

void VectorInstructions::compute(const ir::Node& node, Register result,
                                 const std::vector<Register>& operands) {
  const Register first = operands[0];
  const Register last = operands.back();
  const bool is_wide = itemsize(result.type) == 8;
  const auto mask = [](Register x) { return Opmask(x.number); };
  if (node.op == Op::kCast) return cast(result, first);
  if (node.op == Op::kBitcast) return vmovaps(vector(result), vector(first));
  if (node.op == Op::kSelect && result.type != bool_)
    return NUMWEFT_BY_WIDTH(vpblendmd, vpblendmq, vector(result) | mask(first), vector(last),
                            vector(operands[1]));
  if (is_integer(last.type)) return compute_of_integers(node.op, result, first, last);
  if (last.type != bool_) return compute_of_floats(node, result, operands);
  switch (node.op) {
    case Op::kSelect:
      kandw(k2, mask(first), mask(operands[1]));
      kandnw(mask(result), mask(first), mask(last));
      return korw(mask(result), mask(result), k2);
    case Op::kAnd: return kandw(mask(result), mask(first), mask(last));
    case Op::kOr: return korw(mask(result), mask(first), mask(last));
    case Op::kEqual: return kxnorw(mask(result), mask(first), mask(last));
    default: return kxorw(mask(result), mask(first), mask(last));
  }
}

void VectorInstructions::compute_of_floats(const ir::Node& node, Register result,
                                           const std::vector<Register>& x) {
  const DType type = x[0].type;
  const bool is_wide = type == float64;
  const Xmm a = vector(x[0]);
  const Xmm b = vector(x[std::min<size_t>(1, x.size() - 1)]);
  if (is_comparison(node.op))
    return NUMWEFT_BY_WIDTH(vcmpps, vcmppd, Opmask(result.number), a, b,
                            predicate_of(node.op, true));
  const Xmm to = vector(result);
  const uint64_t sign = uint64_t{1} << (is_wide ? 63 : 31);
  switch (node.op) {
    case Op::kAdd: return NUMWEFT_BY_WIDTH(vaddps, vaddpd, to, a, b);
    case Op::kSubtract: return NUMWEFT_BY_WIDTH(vsubps, vsubpd, to, a, b);
    case Op::kMultiply: return NUMWEFT_BY_WIDTH(vmulps, vmulpd, to, a, b);
    case Op::kDivide: return NUMWEFT_BY_WIDTH(vdivps, vdivpd, to, a, b);
    case Op::kNegate: return vxorps(to, a, filled(type, sign));
    case Op::kFma:
      vmovaps(to, a);
      return NUMWEFT_BY_WIDTH(vfmadd213ps, vfmadd213pd, to, b, vector(x[2]));
    case Op::kMinimum:
    case Op::kMaximum:
      // The instructions give `b` for a tie or a NaN, so only a NaN in `a` needs more.
      node.op == Op::kMinimum ? NUMWEFT_BY_WIDTH(vminps, vminpd, to, a, b)
                              : NUMWEFT_BY_WIDTH(vmaxps, vmaxpd, to, a, b);
      NUMWEFT_BY_WIDTH(vcmpps, vcmppd, k2, a, a, predicate_of(Op::kNotEqual, true));
      return NUMWEFT_BY_WIDTH(vmovaps, vmovapd, to | k2, a);
    default: break;
  }
  const auto function = static_cast<ir::Function>(node.immediate);
  if (function == ir::Function::fabs) return vandnps(to, filled(type, sign), a);
  if (function == ir::Function::sqrt) return NUMWEFT_BY_WIDTH(vsqrtps, vsqrtpd, to, a);
  // The low two bits choose the rounding, and 8 suppresses the inexact flag.
  const uint8_t mode = function == ir::Function::floor   ? 9
                       : function == ir::Function::ceil  ? 10
                       : function == ir::Function::trunc ? 11
                                                         : 8;
  NUMWEFT_BY_WIDTH(vrndscaleps, vrndscalepd, to, a, mode);
}

void VectorInstructions::compute_of_integers(Op op, Register result, Register first,
                                             Register second) {
  const bool is_wide = itemsize(first.type) == 8;
  const bool is_signed = is_signed_integer(first.type);
  const Xmm a = vector(first);
  const Xmm b = vector(second);
  if (is_comparison(op)) {
    const Opmask to(result.number);
    const uint8_t predicate = predicate_of(op, false);
    return is_signed ? NUMWEFT_BY_WIDTH(vpcmpd, vpcmpq, to, a, b, predicate)
                     : NUMWEFT_BY_WIDTH(vpcmpud, vpcmpuq, to, a, b, predicate);
  }
  const Xmm to = vector(result);
  switch (op) {
    case Op::kAdd: return NUMWEFT_BY_WIDTH(vpaddd, vpaddq, to, a, b);
    case Op::kSubtract: return NUMWEFT_BY_WIDTH(vpsubd, vpsubq, to, a, b);
    case Op::kMultiply: return NUMWEFT_BY_WIDTH(vpmulld, vpmullq, to, a, b);
    case Op::kAnd: return vpandd(to, a, b);
    case Op::kOr: return vpord(to, a, b);
    case Op::kXor: return vpxord(to, a, b);
    case Op::kShiftLeft: return NUMWEFT_BY_WIDTH(vpsllvd, vpsllvq, to, a, b);
    case Op::kShiftRight:
      return is_signed ? NUMWEFT_BY_WIDTH(vpsravd, vpsravq, to, a, b)
                       : NUMWEFT_BY_WIDTH(vpsrlvd, vpsrlvq, to, a, b);
    case Op::kMinimum:
      return is_signed ? NUMWEFT_BY_WIDTH(vpminsd, vpminsq, to, a, b)
                       : NUMWEFT_BY_WIDTH(vpminud, vpminuq, to, a, b);
    default:
      return is_signed ? NUMWEFT_BY_WIDTH(vpmaxsd, vpmaxsq, to, a, b)
                       : NUMWEFT_BY_WIDTH(vpmaxud, vpmaxuq, to, a, b);
  }
}

// By hand, because the instruction for it flushes subnormal numbers to zero.
void VectorInstructions::narrow_to_bfloat16(Register to, Register from) {
  const Xmm bits = vector(to);
  const Xmm x = vector(from);
  vpsrld(bits, x, 16);
  vpandd(bits, bits, filled(uint32, 1));
  vpaddd(bits, bits, filled(uint32, 0x7FFF));
  vpaddd(bits, bits, x);
  vcmpps(k2, x, x, predicate_of(Op::kNotEqual, true));
  vpord(bits | k2, x, filled(uint32, 0x400000));
  vpsrld(bits, bits, 16);
}

void VectorInstructions::cast(Register to, Register from) {
  const bool is_wide = itemsize(from.type) == 8;
  if (from.type == bool_) {
    const uint64_t one = to.type == float32   ? std::bit_cast<uint32_t>(1.0F)
                         : to.type == float64 ? std::bit_cast<uint64_t>(1.0)
                                              : 1;
    const Xmm result = vector(to) | Opmask(from.number) | T_z;
    return itemsize(to.type) == 8 ? vpbroadcastq(result, constant(one))
                                  : vpbroadcastd(result, constant(one));
  }
  const Xmm x = vector(from);
  if (to.type == bool_) {
    if (is_integer(from.type)) return NUMWEFT_BY_WIDTH(vptestmd, vptestmq, Opmask(to.number), x, x);
    return NUMWEFT_BY_WIDTH(vcmpps, vcmppd, Opmask(to.number), x, filled(from.type, 0),
                            predicate_of(Op::kNotEqual, true));
  }
  const Xmm result = vector(to);
  const Xmm halves = vector(1, 2);
  if (from.type == bfloat16) return vpslld(result, x, 16);
  if (to.type == bfloat16) return narrow_to_bfloat16(to, from);
  if (from.type == float16) {
    vpmovdw(halves, x);
    return vcvtph2ps(result, halves);
  }
  if (to.type == float16) {
    vcvtps2ph(halves, x, 0);
    return vpmovzxwd(result, halves);
  }
  const bool gives_wide = itemsize(to.type) == 8;
  if (is_integer(from.type) && is_integer(to.type)) {
    if (is_wide == gives_wide) return vmovaps(result, x);
    if (is_wide) return vpmovqd(result, x);
    return is_signed_integer(from.type) ? vpmovsxdq(result, x) : vpmovzxdq(result, x);
  }
  if (is_signed_integer(from.type))
    return gives_wide ? NUMWEFT_BY_WIDTH(vcvtdq2pd, vcvtqq2pd, result, x)
                      : NUMWEFT_BY_WIDTH(vcvtdq2ps, vcvtqq2ps, result, x);
  if (is_integer(from.type))
    return gives_wide ? NUMWEFT_BY_WIDTH(vcvtudq2pd, vcvtuqq2pd, result, x)
                      : NUMWEFT_BY_WIDTH(vcvtudq2ps, vcvtuqq2ps, result, x);
  if (is_signed_integer(to.type))
    return gives_wide ? NUMWEFT_BY_WIDTH(vcvttps2qq, vcvttpd2qq, result, x)
                      : NUMWEFT_BY_WIDTH(vcvttps2dq, vcvttpd2dq, result, x);
  if (is_integer(to.type))
    return gives_wide ? NUMWEFT_BY_WIDTH(vcvttps2uqq, vcvttpd2uqq, result, x)
                      : NUMWEFT_BY_WIDTH(vcvttps2udq, vcvttpd2udq, result, x);
  NUMWEFT_BY_WIDTH(vcvtps2pd, vcvtpd2ps, result, x);
}

#undef NUMWEFT_BY_WIDTH

}  // namespace numweft::cpu
#endif
