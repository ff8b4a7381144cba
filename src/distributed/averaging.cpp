// GradientAverager: data-parallel averaging of gradients. They are all-reduced in buckets while the
// backward pass continues, in one of two ways.
//
// An MPI call blocks, so a background thread makes it, on a communicator that the program does not
// use.
//
// An NCCL call only queues a kernel, and every rank must queue those in the same order, the
// program's own included. So the program's thread makes the call, in the program's group, and puts
// the kernel on a separate stream. The ranks may differ in when a bucket is complete, and in which
// collective the program calls next. During the pass a rank therefore only offers a bucket (see
// `Communicator::offer`). If another rank has come with a different call, the bucket is postponed,
// at the latest until `finish`.

#include <future>
#include <set>

#include "autograd/parameters.h"
#include "base/errors.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"
#include "distributed/transport.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/distributed.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/runtime.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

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

constexpr std::string_view kName = "GradientAverager";

}  // namespace

class GradientAverager::State {
 public:
  State(const Group& group, const Tensors& parameters, int64_t bucket_bytes)
      : group_(group), host_group_(group) {
    Group::State& shared = group.internal();
    {
      const std::lock_guard lock(shared.mutex);
      shared.ranks.agree(kName, std::string(kName));
      host_group_ = Group(std::make_shared<Group::State>(shared.ranks.split(0, 0)));
      number_ = shared.averagers++;
    }
    // Fill the buckets in reverse order, since the backward pass reaches the last parameters first.
    for (auto x = parameters.rbegin(); x != parameters.rend(); ++x) {
      const Bucket* const last = buckets_.empty() ? nullptr : &buckets_.back();
      const bool has_same_device = last != nullptr && last->stream.device() == x->device();
      if (!has_same_device || last->dtype != x->dtype() ||
          last->size * itemsize(last->dtype) >= bucket_bytes) {
        buckets_.push_back({.dtype = x->dtype(),
                            .stream = has_same_device ? last->stream : Stream(x->device()),
                            .uses_nccl = shared.nccl && shared.nccl->device() == x->device()});
      }
      Bucket& bucket = buckets_.back();
      bucket.size += x->size();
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
    at_end_of_pass_ = nullptr;
    for (Bucket& bucket : buckets_) bucket.has_arrived.clear();
    for (size_t b = std::exchange(sent_, 0); b < buckets_.size(); ++b) send(b, Urgency::kRequired);
    wait();
    send_changed_buckets_again();
    wait();
    for (Bucket& bucket : buckets_) {
      const Tensor mean = take_mean(bucket);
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
    DType dtype;
    Stream stream;
    bool uses_nccl;
    Tensors parameters{};
    /// The total number of elements of the bucket's parameters.
    int64_t size = 0;
    /// The version of each parameter's `grad` when the bucket was sent.
    std::vector<GradVersion> sent{};
    std::set<size_t> has_arrived{};
    /// With MPI, the mean that the background thread is computing.
    std::shared_future<Tensor> mean{};
    /// With NCCL, the packed gradients, which are summed in place.
    Tensor total{};
  };

  enum class Urgency : uint8_t { kOffered, kRequired };

  void arrive(Bucket& bucket, size_t i) {
    if (Tracer::active() != nullptr)
      fail<ValueError>("GradientAverager: cannot be part of a function that is being traced");
    bucket.has_arrived.insert(i);
    // Every rank must send the buckets in the same order, so a complete one waits for those before
    // it.
    while (sent_ < buckets_.size() &&
           buckets_[sent_].has_arrived.size() == buckets_[sent_].parameters.size() &&
           send(sent_, Urgency::kOffered))
      ++sent_;
    if (!group_.internal().nccl || at_end_of_pass_) return;
    at_end_of_pass_ = std::make_shared<const std::function<void()>>([this] { offer_rest(); });
    autograd::call_after_backward(at_end_of_pass_);
  }

  /// Offers the unsent buckets at the end of a pass, to avoid a deadlock. A bucket that is
  /// incomplete here may be complete on another rank, which is then blocked in its offer, while
  /// this rank's program might go on to wait for that rank in another group.
  void offer_rest() {
    at_end_of_pass_ = nullptr;
    while (sent_ < buckets_.size() && send(sent_, Urgency::kOffered)) ++sent_;
  }

  /// Another backward pass, or gradient clipping, may have changed a `grad` on some rank after its
  /// bucket was sent. All ranks then send that bucket again.
  void send_changed_buckets_again() {
    std::vector<uint8_t> has_changed(buckets_.size());
    for (size_t b = 0; b < buckets_.size(); ++b) {
      for (size_t i = 0; i < buckets_[b].parameters.size(); ++i) {
        if (!buckets_[b].sent[i].is_current(buckets_[b].parameters[i])) has_changed[b] = 1;
      }
    }
    has_changed = host_group_.all_reduce(asarray(has_changed, {.device = Device()}), "max")
                      .to_vector<uint8_t>();
    for (size_t b = 0; b < buckets_.size(); ++b) {
      if (has_changed[b] != 0) send(b, Urgency::kRequired);
    }
  }

  void wait() {
    if (latest_.valid()) std::exchange(latest_, {}).get();
  }

  /// Starts to average what each `grad` of a bucket holds now. False if an offer was declined.
  bool send(size_t b, Urgency urgency) {
    Bucket& bucket = buckets_[b];
    if (bucket.uses_nccl) return send_through_nccl(b, urgency);
    // Each task waits for the one before it. That keeps the calls in order, and passes any error
    // along the chain to `finish`.
    latest_ = bucket.mean =
        std::async(std::launch::async, [group = host_group_, stream = bucket.stream,
                                        all = pack(bucket), before = latest_]() mutable {
          if (before.valid()) std::exchange(before, {}).get();
          const StreamScope scope(stream);
          return group.all_reduce(std::exchange(all, {}), "mean");
        });
    return true;
  }

  bool send_through_nccl(size_t b, Urgency urgency) {
    Bucket& bucket = buckets_[b];
    Group::State& shared = group_.internal();
    const std::string description = fmt::format("{} {} with bucket {} of {} ({},) through NCCL",
                                                kName, number_, b, bucket.dtype, bucket.size);
    const std::lock_guard lock(shared.mutex);
    if (urgency == Urgency::kRequired) {
      shared.ranks.agree(kName, description);
    } else if (!shared.ranks.offer(kName, description)) {
      return false;
    }
    // The bucket's stream touches nothing but this array, which is kept until `finish`. If the pass
    // reused memory that the stream had freed, it would have to wait for the stream.
    bucket.total = widened(without_transforms(kName, pack(bucket)));
    const StreamScope scope(bucket.stream);
    shared.nccl->sum(bucket.total, bucket.total);
    return true;
  }

  /// A new vector of the bucket's gradients.
  static Tensor pack(Bucket& bucket) {
    Tensors parts;
    bucket.sent.clear();
    for (const Tensor& x : bucket.parameters) {
      bucket.sent.emplace_back(x);
      parts.push_back((x.grad() ? *x.grad() : zeros_like(x)).reshape({x.size()}));
    }
    return concat(parts);
  }

  Tensor take_mean(Bucket& bucket) const {
    if (!bucket.uses_nccl) return std::exchange(bucket.mean, {}).get();
    const Tensor total = std::exchange(bucket.total, {});
    enforce_checks(total);
    // The division makes this thread's stream wait for the bucket's stream, without blocking the
    // host.
    total /= group_.size();
    return converted(total, bucket.dtype);
  }

  Group group_;
  /// The same ranks on a separate communicator, without NCCL, so that the background thread's
  /// collectives cannot interleave with the program's.
  Group host_group_;
  /// Distinguishes this averager's offers from those of the group's other averagers.
  int number_ = 0;
  std::vector<Bucket> buckets_;
  std::vector<std::shared_ptr<const std::function<void()>>> listeners_;
  /// The callback that runs `offer_rest`. It is null unless it is registered with a running
  /// `backward`.
  std::shared_ptr<const std::function<void()>> at_end_of_pass_;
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
