#include <future>

#include <set>
#include "autograd/parameters.h"
#include "core/errors.h"
#include "core/recording.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/distributed.h"
#include "numweft/manipulation.h"
#include "ops/views.h"

namespace numweft::distributed {

namespace {

/// A parameter's `grad` as it was at one moment.
class GradVersion {
 public:
  explicit GradVersion(const Tensor& parameter)
      : grad_(parameter.grad()), version_(grad_ ? version_of(*grad_) : 0) {}

  /// Whether the `grad` has been neither replaced nor written to since.
  bool is_current(const Tensor& parameter) const {
    const std::optional<Tensor> now = parameter.grad();
    if (!now || !grad_) return !now && !grad_;
    return same_elements(*now, *grad_) && now->internal().storage == grad_->internal().storage &&
           version_of(*now) == version_;
  }

 private:
  std::optional<Tensor> grad_;
  uint64_t version_;
};

}  // namespace

class GradientAverager::State {
 public:
  /// It has a group of its own, as its thread's calls would otherwise mingle with the program's.
  State(const Group& group, const Tensors& parameters, int64_t bucket_bytes)
      : group_(group.split(0)) {
    // The pass reaches the last parameters first.
    int64_t bytes = 0;
    for (auto x = parameters.rbegin(); x != parameters.rend(); ++x) {
      const Tensor* const last = buckets_.empty() ? nullptr : &buckets_.back().parameters.back();
      if (last == nullptr || bytes >= bucket_bytes || last->dtype() != x->dtype() ||
          last->device() != x->device()) {
        buckets_.emplace_back();
        bytes = 0;
      }
      bytes += x->nbytes();
      Bucket& bucket = buckets_.back();
      listeners_.push_back(std::make_shared<const std::function<void()>>(
          [this, b = buckets_.size() - 1, i = bucket.parameters.size()] {
            arrive(buckets_[b], i);
          }));
      autograd::listen_to_grad(*x, listeners_.back());
      bucket.parameters.push_back(*x);
    }
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() = default;

  void finish() {
    for (Bucket& bucket : buckets_) bucket.has_arrived.clear();
    for (size_t b = std::exchange(sent_, 0); b < buckets_.size(); ++b) send(buckets_[b]);
    wait();
    send_changed_buckets_again();
    wait();
    for (Bucket& bucket : buckets_) {
      const Tensor mean = std::exchange(bucket.mean, {}).get();
      bucket.sent.clear();
      int64_t at = 0;
      for (const Tensor& x : bucket.parameters) {
        x.set_grad(view_range(mean, 0, at, at + x.size()).reshape(x.shape()));
        at += x.size();
      }
    }
  }

 private:
  struct Bucket {
    Tensors parameters;
    /// One for each parameter, from when the bucket was sent.
    std::vector<GradVersion> sent;
    std::set<size_t> has_arrived;
    std::shared_future<Tensor> mean;
  };

  void arrive(Bucket& bucket, size_t i) {
    if (Tracer::active() != nullptr)
      fail<ValueError>("GradientAverager: cannot be part of a function that is being traced");
    bucket.has_arrived.insert(i);
    // Every rank must send them in the same order.
    while (sent_ < buckets_.size() &&
           buckets_[sent_].has_arrived.size() == buckets_[sent_].parameters.size())
      send(buckets_[sent_++]);
  }

  /// A second pass, or clipping, may have changed a `grad` on some rank after its bucket left.
  void send_changed_buckets_again() {
    std::vector<uint8_t> has_changed(buckets_.size());
    for (size_t b = 0; b < buckets_.size(); ++b) {
      for (size_t i = 0; i < buckets_[b].parameters.size(); ++i) {
        if (!buckets_[b].sent[i].is_current(buckets_[b].parameters[i])) has_changed[b] = 1;
      }
    }
    has_changed =
        group_.all_reduce(asarray(has_changed, {.device = Device()}), "max").to_vector<uint8_t>();
    for (size_t b = 0; b < buckets_.size(); ++b) {
      if (has_changed[b] != 0) send(buckets_[b]);
    }
  }

  void wait() {
    if (latest_.valid()) std::exchange(latest_, {}).get();
  }

  /// Starts to average what each `grad` holds now.
  void send(Bucket& bucket) {
    Tensors parts;
    bucket.sent.clear();
    for (const Tensor& x : bucket.parameters) {
      bucket.sent.emplace_back(x);
      parts.push_back((x.grad() ? *x.grad() : zeros_like(x)).reshape({x.size()}));
    }
    // An error passes down the line, so that `finish` meets it.
    latest_ = bucket.mean = std::async(
        std::launch::async, [group = group_, all = concat(parts), before = latest_]() mutable {
          if (before.valid()) std::exchange(before, {}).get();
          return group.all_reduce(std::exchange(all, {}), "mean");
        });
  }

  Group group_;
  std::vector<Bucket> buckets_;
  std::vector<std::shared_ptr<const std::function<void()>>> listeners_;
  size_t sent_ = 0;
  std::shared_future<Tensor> latest_;
};

GradientAverager::GradientAverager(const Group& group, const Tensors& parameters,
                                   int64_t bucket_bytes) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!detail::is_parameter(parameters[i]))
      fail<ValueError>("GradientAverager: requires_grad was not set on parameter {}", i);
  }
  state_ = std::make_shared<State>(group, parameters, bucket_bytes);
}

void GradientAverager::finish() const { state_->finish(); }

}  // namespace numweft::distributed
