// Flash decoding on the CPU. A thread takes a span of one head's cache, for all the queries that
// share it, so each key is read once. The spans' results are weighted at the end.

#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/cache_kernels.h"
#include "backends/cpu/attention/weights.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {
namespace {

/// With more queries than this, packing the keys for the matrix product pays.
constexpr int64_t kMostQueries = 8;
/// Spans follow from the shapes alone, so that the number of threads does not change the bits. They
/// are short enough to give this many, within the next two limits.
constexpr int64_t kWantedSpans = 32;
constexpr int64_t kShortestSpan = 512;
constexpr int64_t kLongestSpan = 2048;

float* floats_of(const Tensor& x) { return reinterpret_cast<float*>(matrix_of(x).address()); }

class Decoding {
 public:
  Decoding(const AttentionTask& task, const CacheKernels& kernels)
      : task_(task),
        kernels_(kernels),
        rows_(task.gqa_group_size() * task.queries()),
        groups_(task.batch() * task.k.shape()[1]),
        value_width_(task.v.shape()[3]) {
    const int64_t keys =
        task.window > 0 ? std::min(task.keys(), task.window + task.queries()) : task.keys();
    spans_ = std::max(std::min(ceil_div(kWantedSpans, groups_), keys / kShortestSpan),
                      ceil_div(keys, kLongestSpan));
    span_ = round_up(ceil_div(keys, spans_), kCacheRun);
    q_ = allocate_tensor("attention", task.q.shape(), float32, backend());
    run_copy(task.q, q_);
    const auto for_each_span = [&](int64_t width) {
      return allocate_tensor("attention",
                             {spans_ * task.batch(), task.heads(), task.queries(), width}, float32,
                             backend());
    };
    sums_ = for_each_span(value_width_);
    row_maxima_ = spans_ > 1 ? for_each_span(1) : task.row_maxima;
    inverse_sums_ = spans_ > 1 ? for_each_span(1) : task.inverse_sums;
  }

  void run(const Tensor& result) const {
    const int64_t work = span_ * (q_.shape()[3] + value_width_);
    parallel_ranges(groups_ * spans_, ceil_div(kGrainSize, work), [&](int64_t begin, int64_t end) {
      const Tensor scores = allocate_tensor(
          "attention", {2, task_.gqa_group_size(), task_.queries(), span_}, float32, backend());
      for (int64_t i = begin; i < end; ++i) {
        if (i > begin) allow_stop();
        attend_span(i / spans_, i % spans_, scores);
      }
    });
    if (spans_ > 1) {
      parallel_ranges(groups_ * rows_, ceil_div(kGrainSize, spans_ * value_width_),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t row = begin; row < end; ++row) join(row);
                      });
    }
    run_copy(backend(), result.shape(), Access::of(sums_, sums_.shape()),
             Access::of(result, result.shape()));
  }

 private:
  float& statistic(const Tensor& x, int64_t span, int64_t row) const {
    const int64_t head = row / task_.queries();
    return *reinterpret_cast<float*>(matrix_of(x, span * task_.batch() + head / task_.heads(),
                                               head % task_.heads(), row % task_.queries())
                                         .address());
  }
  float* sums_of(int64_t span, int64_t row) const {
    return floats_of(sums_) + (span * groups_ * rows_ + row) * value_width_;
  }

  /// `scores` has room for the products, and then for the weights.
  void attend_span(int64_t group, int64_t span, const Tensor& scores) const {
    const int64_t item = group / task_.k.shape()[1];
    const int64_t key_head = group % task_.k.shape()[1];
    const int64_t head = key_head * task_.gqa_group_size();
    const AttentionBlock block =
        AttentionBlock(task_, item, head, task_.gqa_group_size(), 0, task_.queries())
            .span(span, span_);
    const int64_t real_rows = block.keys > 0 ? block.rows : 0;
    float* const sums = sums_of(span, group * rows_);
    std::fill_n(sums, rows_ * value_width_, 0);
    const auto of_cache = [&](const Tensor& x, float* vectors, const Matrices& weights) {
      const Matrices cache = matrix_of(x, item, key_head, block.key);
      return CacheBlock{rows_,
                        block.keys,
                        x.shape()[3],
                        vectors,
                        reinterpret_cast<float*>(weights.address()),
                        span_,
                        cache.address(),
                        cache.row_stride};
    };
    if (real_rows > 0) {
      const Matrices products = matrix_of(scores, 0);
      const Matrices weights = matrix_of(scores, 1);
      const auto of_span = [&](const Tensor& x) {
        return matrix_of(x, span * task_.batch() + item, head);
      };
      if (real_rows < task_.queries()) std::fill_n(floats_of(scores), scores.size(), 0);
      kernels_.products(of_cache(task_.k, floats_of(q_) + group * rows_ * q_.shape()[3], products));
      compute_weights(task_, block, products, of_span(row_maxima_), of_span(inverse_sums_),
                      weights);
      kernels_.add_weighted(of_cache(task_.v, sums, weights));
    }
    for (int64_t row = 0; row < rows_; ++row) {
      if (row % task_.queries() < real_rows) continue;
      std::fill_n(sums + row * value_width_, value_width_, 0);
      statistic(row_maxima_, span, group * rows_ + row) = attention::kHidden;
      statistic(inverse_sums_, span, group * rows_ + row) = 0;
    }
  }

  /// Leaves a query's result in place of that of its first span.
  void join(int64_t row) const {
    float row_max = attention::kHidden;
    for (int64_t span = 0; span < spans_; ++span)
      row_max = std::max(row_max, statistic(row_maxima_, span, row));
    const auto share = [&](int64_t span) {
      const float inverse = statistic(inverse_sums_, span, row);
      return inverse == 0 ? 0 : std::exp(statistic(row_maxima_, span, row) - row_max) / inverse;
    };
    float total = 0;
    for (int64_t span = 0; span < spans_; ++span) total += share(span);
    const float inverse = total == 0 ? 0 : 1 / total;
    float* const result = sums_of(0, row);
    for (int64_t span = 0; span < spans_; ++span) {
      const float weight = share(span) * inverse;
      const float* const sums = sums_of(span, row);
      for (int64_t i = 0; i < value_width_; ++i)
        result[i] = (span > 0 ? result[i] : 0) + weight * sums[i];
    }
    statistic(task_.row_maxima, 0, row) = row_max;
    statistic(task_.inverse_sums, 0, row) = inverse;
  }

  const AttentionTask& task_;
  CacheKernels kernels_;
  /// The queries that share a head of keys, and how many such heads the batch has.
  int64_t rows_;
  int64_t groups_;
  int64_t value_width_;
  int64_t spans_;
  int64_t span_;
  Tensor q_;
  /// These three have a whole batch for each span.
  Tensor sums_;
  Tensor row_maxima_;
  Tensor inverse_sums_;
};

bool has_whole_runs(const Tensor& x) {
  return x.shape()[3] % kCacheRun == 0 && x.strides()[3] == 1;
}

}  // namespace

bool decode(const AttentionTask& task, const Tensor& result) {
  const CacheKernels kernels = cache_kernels(task.k.dtype());
  if (task.queries() > kMostQueries || task.row_maxima.dtype() != float32 ||
      kernels.products == nullptr || !has_whole_runs(task.k) || !has_whole_runs(task.v))
    return false;
  Decoding(task, kernels).run(result);
  return true;
}

}  // namespace numweft::cpu
