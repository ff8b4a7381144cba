// The host's side of hopper.cuh.

#include <algorithm>
#include <bit>

#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/runtime/cards.h"
#include "base/errors.h"
#include "core/user_kernels.h"
#include "numweft/kernels.h"

namespace numweft::cuda {
namespace {

constexpr int kRank = 4;

void check_box(const Tensor& x, const Dims& box, int swizzle) {
  if (x.ndim() < 1 || x.ndim() > kRank || box.size() != x.ndim() || x.size() == 0)
    fail<ValueError>(
        "TensorMap: takes an array of 1 to 4 dimensions that is not empty, and a box with as many, "
        "not {} and {}",
        x.shape(), box);
  if (itemsize(x.dtype()) > 8)
    fail<TypeError>("TensorMap: takes elements of up to 8 bytes, not {}", x.dtype());
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
    fail<ValueError>("TensorMap: swizzle is {}, but must be 0, 32, 64 or 128", swizzle);
  for (const int64_t size : box) {
    if (size < 1 || size > 256)
      fail<ValueError>("TensorMap: the box is {}, but its sizes must be from 1 to 256", box);
  }
  const int64_t row_bytes = box.back() * itemsize(x.dtype());
  if (row_bytes % 16 != 0 || (swizzle != 0 && row_bytes > swizzle))
    fail<ValueError>(
        "TensorMap: a row of the box has {} bytes, but must have a multiple of 16, and no more "
        "than a swizzle",
        row_bytes);
}

void check_alignment(const Tensor& x) {
  bool is_aligned = (x.strides().back() == 1 || x.shape().back() == 1) &&
                    std::bit_cast<uintptr_t>(address_of(x)) % 16 == 0;
  for (int d = 0; d + 1 < x.ndim(); ++d)
    is_aligned &=
        x.shape()[d] == 1 || (x.strides()[d] > 0 && x.strides()[d] * itemsize(x.dtype()) % 16 == 0);
  if (is_aligned) return;
  fail<ValueError>(
      "TensorMap: rows must be contiguous and start on 16 bytes, which these with strides {} do "
      "not; "
      "copy the array into one whose width is a multiple of {}",
      x.strides(), 16 / itemsize(x.dtype()));
}

/// On Blackwell, bit 85 of a map lets TMA probe 128 KiB from the start of the array. The driver
/// also sets it for some smaller arrays that have gaps, and the probe may then fault. The known
/// issues of NVIDIA's driver 595 say to clear it, and warn that other architectures lay the map out
/// differently. No version of the driver is exempt, as a correct map has the bit clear already.
void correct_small_map(RawTensorMap& map, const Tensor& x) {
  constexpr std::array kBlackwell{100, 101, 103, 110, 120, 121};
  constexpr int64_t kProbedBytes = 128 << 10;
  constexpr int kProbingBit = 85;
  int64_t elements_spanned = 1;
  for (int d = 0; d < x.ndim(); ++d) elements_spanned += (x.shape()[d] - 1) * x.strides()[d];
  if (elements_spanned * itemsize(x.dtype()) < kProbedBytes &&
      std::ranges::count(kBlackwell, capability_of(x.device().index())) > 0)
    map.opaque[kProbingBit / 64] &= ~(uint64_t{1} << kProbingBit % 64);
}

}  // namespace

const std::vector<WgmmaShape>& WgmmaShape::all() {
  static const std::vector<WgmmaShape> kShapes = [] {
    std::vector<WgmmaShape> shapes;
    for (const DType input :
         {float16, bfloat16, float8_e4m3fn, float8_e5m2, int8, uint8, float32}) {
      for (const int n : {64, 128, 192, 256}) {
        shapes.push_back({64, n, 32 / itemsize(input), input, is_integer(input) ? int32 : float32,
                          fmt::format("numweft::hopper::Wgmma<numweft::hopper::Input::{}, {}>",
                                      wgmma_input_name(input), n)});
      }
    }
    return shapes;
  }();
  return kShapes;
}

TensorMap::TensorMap(const Tensor& x, const Dims& box, const TensorMapOptions& options)
    : array_(x) {
  check_plain("TensorMap", x);
  check_box(x, box, options.swizzle);
  check_alignment(x);
  auto* const backend = dynamic_cast<CudaBackend*>(&backend_of(x));
  if (backend == nullptr || backend->hardware().capability < 90)
    fail<ValueError>(
        "TensorMap: needs an array on a card of sm_90 or later, which {} is not; pass the array "
        "itself",
        x.device());

  // The driver's order is innermost first.
  const int size = itemsize(x.dtype());
  std::array<uint64_t, kRank> sizes{1, 1, 1, 1};
  std::array<uint64_t, kRank> strides{};
  strides.fill(round_up(x.shape().back() * size, 16));
  std::array<unsigned, kRank> corner{1, 1, 1, 1};
  const std::array<unsigned, kRank> steps{1, 1, 1, 1};
  for (int i = 0; i < x.ndim(); ++i) {
    const int d = x.ndim() - 1 - i;
    sizes[i] = x.shape()[d];
    corner[i] = box[d];
    if (sizes[i] > 1) strides[i] = x.strides()[d] * size;
  }
  const Context::Scope scope(backend->context());
  RawTensorMap map{};
  check(driver().encode_tensor_map(&map, RawTensorMap::type_of_size(size), kRank, address_of(x),
                                   sizes.data(), &strides[1], corner.data(), steps.data(), 0,
                                   std::bit_width(static_cast<unsigned>(options.swizzle / 32)),
                                   RawTensorMap::kPromoteTo128, 0),
        "describing an array to TMA");
  correct_small_map(map, x);
  bits_ = map.opaque;
}

}  // namespace numweft::cuda
