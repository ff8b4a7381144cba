#include "backends/gpu/gemm/byte_gemm.h"

#include <algorithm>

#include "backends/gpu/gemm/gemm_choice.h"
#include "primitives/map.h"

namespace numweft::gpu {
namespace {

constexpr int kBytesInWord = 4;

/// Makes a word of `count` bytes, with zeros above them.
const ir::Formula& packing(DType dtype, int count) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype, count), [&] {
    return ir::make_formula("matmul_pack", std::vector(count, dtype), [&](const ir::Values& bytes) {
      ir::Value word = bytes[0].builder->constant(uint32, 0);
      for (int i = 0; i < count; ++i)
        word = word | ir::cast(ir::bitcast(bytes[i], uint8), uint32) << 8 * i;
      return ir::Values{ir::bitcast(word, accumulator_dtype(dtype))};
    });
  });
}

/// An operand as words. Both forms are `outer` by k: a as it is, and b transposed.
class PackedOperand {
 public:
  PackedOperand(const MatmulTask& task, const Matrices& bytes, int64_t outer)
      : bytes_(bytes),
        words_(bytes),
        k_(task.k),
        shape_{bytes.batch_strides[0] != 0 ? task.batch[0] : 1,
               bytes.batch_strides[1] != 0 ? task.batch[1] : 1, outer, ceil_div(k_, kBytesInWord)} {
    words_.dtype = task.accumulator();
    const auto address = reinterpret_cast<intptr_t>(bytes.address());
    is_view_ = bytes.column_stride == 1 && (k_ | address | bytes.offset | bytes.row_stride |
                                            bytes.batch_strides[0] | bytes.batch_strides[1]) %
                                                   kBytesInWord ==
                                               0;
    if (is_view_) {
      words_.offset /= kBytesInWord;
      words_.row_stride /= kBytesInWord;
      for (int64_t& stride : words_.batch_strides) stride /= kBytesInWord;
      return;
    }
    // The words lie in the order of the bytes, so that packing transposes nothing.
    const bool is_k_major = is_row_major(bytes, outer, k_);
    const int64_t pitch = round_up(is_k_major ? shape_[3] : outer, kVectorWords);
    matrix_size_ = pitch * (is_k_major ? outer : shape_[3]);
    words_.offset = 0;
    words_.batch_strides = {shape_[0] > 1 ? shape_[1] * matrix_size_ : 0,
                            shape_[1] > 1 ? matrix_size_ : 0};
    words_.row_stride = is_k_major ? pitch : 1;
    words_.column_stride = is_k_major ? 1 : pitch;
  }

  const Matrices& words() const { return words_; }

  void pack(GpuBackend& backend) {
    if (is_view_) return;
    buffer_ =
        allocate_tensor("matmul", {shape_[0], shape_[1], matrix_size_}, words_.dtype, backend);
    words_.storage = buffer_.internal().storage.get();
    pack_words(backend, 0, k_ / kBytesInWord, kBytesInWord);
    if (const int left = static_cast<int>(k_ % kBytesInWord); left != 0)
      pack_words(backend, k_ / kBytesInWord, 1, left);
  }

 private:
  static constexpr int kVectorWords = 4;

  void pack_words(GpuBackend& backend, int64_t first, int64_t count, int bytes_in_each) const {
    MapTask map{
        &packing(bytes_.dtype, bytes_in_each), {shape_[0], shape_[1], shape_[2], count}, {}};
    for (int i = 0; i < bytes_in_each; ++i) {
      map.operands.push_back(from_element(bytes_, {}, 0, first * kBytesInWord + i).access());
      map.operands.back().strides[3] *= kBytesInWord;
    }
    map.operands.push_back(from_element(words_, {}, 0, first).access());
    run_map(backend, map);
  }

  Matrices bytes_;
  Matrices words_;
  int64_t k_;
  Dims shape_;
  bool is_view_;
  int64_t matrix_size_ = 0;
  Tensor buffer_;
};

MatmulTask product_of(MatmulTask task, const PackedOperand& a, const PackedOperand& b) {
  task.k = ceil_div(task.k, kBytesInWord);
  task.a.stored = a.words();
  task.b.stored = b.words().transposed();
  return task;
}

}  // namespace

bool suits_packed_bytes(const MatmulTask& task) {
  constexpr int64_t kShortestSide = 32;
  return (task.a.dtype() == int8 || task.a.dtype() == uint8) && task.a.is<Strided>() &&
         std::min({task.m, task.n, task.k}) >= kShortestSide;
}

MatmulTask packed_form_of(const MatmulTask& task) {
  return product_of(task, {task, task.a.stored, task.m},
                    {task, task.b.stored.transposed(), task.n});
}

void with_packed_bytes(GpuBackend& backend, const MatmulTask& task,
                       FunctionRef<void(const MatmulTask&)> multiply) {
  PackedOperand a(task, task.a.stored, task.m);
  PackedOperand b(task, task.b.stored.transposed(), task.n);
  a.pack(backend);
  b.pack(backend);
  multiply(product_of(task, a, b));
}

}  // namespace numweft::gpu
