// Each collective checks its arguments only once the ranks are known to agree on them, so that
// either all of them throw or none does.

#include <deque>
#include <list>
#include <mutex>

#include "base/errors.h"
#include "base/locks.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"
#include "distributed/transport.h"
#include "numweft/distributed.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft::distributed {

namespace {

class SelfCommunicator final : public Communicator {
 public:
  void sum(const Tensor& x, const Tensor& total) override { copyto(total, x); }
  void broadcast(const Tensor& /*x*/, int /*root*/) override {}
  void all_gather(const Tensor& x, const Tensor& all) override { copyto(all, x); }
  void all_to_all(const Tensor& x, const Tensor& all) override { copyto(all, x); }
  void agree(std::string_view /*name*/, const std::string& /*description*/) override {}
  bool offer(std::string_view /*name*/, const std::string& /*description*/) override {
    return true;
  }

  void send(const Tensor& x, int /*destination*/) override {
    const std::lock_guard lock(mutex_);
    sent_.push_back(x);
  }
  Tensor receive(int /*source*/) override {
    const std::lock_guard lock(mutex_);
    if (sent_.empty()) fail<ValueError>("recv: this process is alone, and has sent itself nothing");
    const Tensor x = sent_.front();
    sent_.pop_front();
    return x;
  }
  Communicator& split(int /*color*/, int /*key*/) override { return parts_.emplace_back(); }

 private:
  ForkSafeMutex mutex_;
  std::deque<Tensor> sent_;
  std::list<SelfCommunicator> parts_;
};

enum class Op : uint8_t { kSum, kMean, kProd, kMax, kMin };

Op op_named(std::string_view name, std::string_view word) {
  return static_cast<Op>(choice_of(name, "op", word, {"sum", "mean", "prod", "max", "min"}));
}

DType result_dtype(DType dtype, Op op) {
  return op == Op::kMean && !is_floating(dtype) ? default_dtype() : dtype;
}

/// Reduces over the first axis of `parts`, which has one entry for each rank.
Tensor reduced(const Tensor& parts, Op op) {
  const Tensor result = op == Op::kSum    ? parts.sum(0)
                        : op == Op::kMean ? parts.mean(0)
                        : op == Op::kProd ? parts.prod(0)
                        : op == Op::kMax  ? parts.max(0)
                                          : parts.min(0);
  return converted(result, result_dtype(parts.dtype(), op));
}

void require_rank(std::string_view name, std::string_view role, int rank, int size) {
  if (rank < 0 || rank >= size)
    fail<ValueError>("{}: {} is {}, but the ranks are 0 to {}", name, role, rank, size - 1);
}

/// One call of a collective. It holds the group's lock, and checks that the ranks agree. Its
/// methods take arrays on any device, and return results on that device.
class Collective {
 public:
  Collective(Group::State& group, std::string_view name, const Tensor& given,
             const std::string& details)
      : x(without_transforms(name, given)),
        name_(name),
        lock_(group.mutex),
        size_(group.ranks.size),
        transport_(group.nccl && group.nccl->device() == x.device() ? *group.nccl : group.ranks),
        // A lone rank's arrays need not leave their device.
        carrier_(dynamic_cast<SelfCommunicator*>(&transport_) != nullptr ? x.device()
                                                                         : transport_.device()) {
    enforce_checks(x);
    group.ranks.agree(name, fmt::format("{} of {} {}{}{}", name, x.dtype(), x.shape(), details,
                                        &transport_ == &group.ranks ? "" : " through NCCL"));
  }

  /// `sum`, `broadcast` and `all_gather` each take a vector.
  Tensor sum(const Tensor& vector) const {
    return in_pieces(vector, [&](const Tensor& piece) {
      const Tensor total = empty_like(piece);
      transport_.sum(piece, total);
      return total;
    });
  }
  Tensor broadcast(const Tensor& vector, int root) const {
    return in_pieces(vector, [&](const Tensor& piece) {
      const Tensor result = piece.copy();
      transport_.broadcast(result, root);
      return result;
    });
  }
  Tensor all_gather(const Tensor& vector) const {
    return in_pieces(vector, [&](const Tensor& piece) {
      const Tensor all = empty({size_, piece.size()}, same_kind(piece));
      transport_.all_gather(piece, all);
      return all;
    });
  }
  /// `rows` has one row for each rank.
  Tensor all_to_all(const Tensor& rows) const {
    return in_pieces(rows, [&](const Tensor& piece) {
      const Tensor all = empty_like(piece);
      transport_.all_to_all(piece, all);
      return all;
    });
  }

  /// Cuts `x` into equal parts along `axis`, exchanges them all-to-all, and returns the parts that
  /// this rank receives, as [source rank, part of `axis`, other axes...].
  Tensor exchanged(int64_t axis) const {
    const Tensor front = moveaxis(x, normalize_axis(name_, axis, x.ndim()), 0);
    Dims shape = front.shape();
    if (shape[0] % size_ != 0)
      fail<ValueError>("{}: axis {} of {} cannot be cut into {} equal parts", name_, axis,
                       x.shape(), size_);
    shape[0] /= size_;
    return all_to_all(front.reshape({size_, x.size() / size_})).reshape(with_batch(size_, shape));
  }

  const Tensor x;

 private:
  Tensor in_pieces(const Tensor& whole, FunctionRef<Tensor(const Tensor&)> step) const {
    const int64_t most = Transport::kMostBytes / itemsize(whole.dtype());
    const int64_t length = whole.shape().back();
    Tensors results;
    for (int64_t at = 0; at < length || at == 0; at += most) {
      const Tensor piece = view_range(whole, whole.ndim() - 1, at, std::min(at + most, length));
      results.push_back(
          step(ascontiguousarray(piece.to_device(carrier_))).to_device(whole.device()));
    }
    return results.size() == 1 ? results[0] : concat(results, -1);
  }

  std::string_view name_;
  std::lock_guard<ForkSafeMutex> lock_;
  int size_;
  Transport& transport_;
  Device carrier_;
};

Tensor flat(const Tensor& x) { return x.reshape({x.size()}); }

/// Merges the first two axes, and moves the result to `axis`.
Tensor joined_at(const Tensor& parts, int64_t axis) {
  Dims shape(parts.shape().span().subspan(1));
  shape[0] *= parts.shape()[0];
  return ascontiguousarray(moveaxis(parts.reshape(shape), 0, axis));
}

}  // namespace

int Group::rank() const { return state_->ranks.rank; }
int Group::size() const { return state_->ranks.size; }
int Group::local_rank() const { return state_->ranks.local_rank; }

Device Group::device(DeviceKind kind) const {
  // If there is no device of this kind, this call throws an error that says why.
  backend_of(Device(kind));
  const std::vector<Backend*>& present = discover(kind).backends;
  return present[local_rank() % present.size()]->device();
}

Tensor Group::all_reduce(const Tensor& x, const std::string& op) const {
  const Collective call(*state_, "all_reduce", x, fmt::format(" with op {}", quote(op)));
  const Op chosen = op_named("all_reduce", op);
  if (is_real_float(x.dtype()) && (chosen == Op::kSum || chosen == Op::kMean)) {
    const Tensor total = call.sum(flat(widened(call.x)));
    if (chosen == Op::kMean) total /= size();
    return converted(total, x.dtype()).reshape(x.shape());
  }
  // A transport's reductions support few dtypes, and may lose a NaN. So each rank receives a share
  // of every array, reduces it with our own kernels, and the shares are all-gathered.
  const int64_t share = ceil_div(x.size(), size());
  const Tensor padded = concat({flat(call.x), zeros({share * size() - x.size()}, same_kind(x))});
  const Tensor all =
      call.all_gather(reduced(call.all_to_all(padded.reshape({size(), share})), chosen));
  return view_range(flat(all), 0, 0, x.size()).reshape(x.shape());
}

Tensor Group::broadcast(const Tensor& x, int root) const {
  const Collective call(*state_, "broadcast", x, fmt::format(" from rank {}", root));
  require_rank("broadcast", "root", root, size());
  return call.broadcast(flat(call.x), root).reshape(x.shape());
}

Tensor Group::all_gather(const Tensor& x, int64_t axis) const {
  const Collective call(*state_, "all_gather", x, fmt::format(" along axis {}", axis));
  const Tensor own = x.ndim() == 0 ? flat(call.x) : call.x;
  const Tensor front = moveaxis(own, normalize_axis("all_gather", axis, own.ndim()), 0);
  return joined_at(call.all_gather(flat(front)).reshape(with_batch(size(), front.shape())), axis);
}

Tensor Group::reduce_scatter(const Tensor& x, const std::string& op, int64_t axis) const {
  const Collective call(*state_, "reduce_scatter", x,
                        fmt::format(" with op {} along axis {}", quote(op), axis));
  const Op chosen = op_named("reduce_scatter", op);
  return ascontiguousarray(moveaxis(reduced(call.exchanged(axis), chosen), 0, axis));
}

Tensor Group::all_to_all(const Tensor& x, int64_t axis) const {
  const Collective call(*state_, "all_to_all", x, fmt::format(" along axis {}", axis));
  return joined_at(call.exchanged(axis), axis);
}

void Group::barrier() const {
  const std::lock_guard lock(state_->mutex);
  state_->ranks.agree("barrier", "barrier");
}

void Group::send(const Tensor& x, int destination) const {
  require_rank("send", "destination", destination, size());
  state_->ranks.send(
      ascontiguousarray(asarray(without_transforms("send", x), {.device = Device(), .copy = true})),
      destination);
}

Tensor Group::recv(int source, Device device) const {
  require_rank("recv", "source", source, size());
  if (Tracer::active() != nullptr)
    fail<ValueError>("recv: cannot be part of a function that is being traced");
  // Check that the device is present first, so that a failure does not consume the message.
  backend_of(device);
  return state_->ranks.receive(source).to_device(device);
}

Group Group::split(int color, int key) const {
  const std::lock_guard lock(state_->mutex);
  state_->ranks.agree("split", color < 0 ? "split with a negative color" : "split");
  if (color < 0) fail<ValueError>("split: color is {}, but must be 0 or more", color);
  const auto part = std::make_shared<State>(state_->ranks.split(color, key));
  if (state_->nccl) part->nccl = connect_nccl(part->ranks, state_->nccl->device());
  return Group(part);
}

Group init(const InitOptions& options) {
  const bool wants_nccl = choice_of("init", "backend", options.backend, {"mpi", "nccl"}) == 1;
  static Communicator& world = mpi_world() != nullptr ? *mpi_world() : *new SelfCommunicator;
  static const auto kPlain = std::make_shared<Group::State>(world);
  const Group plain(kPlain);
  if (!default_device().is_cpu()) set_default_device(plain.device(default_device().kind()));
  if (!wants_nccl) return plain;
  static const auto kWithNccl = [&] {
    const Device own = plain.device(DeviceKind::kCuda);
    plain.barrier();
    const auto state = std::make_shared<Group::State>(world.split(0, 0));
    state->nccl = connect_nccl(state->ranks, own);
    return state;
  }();
  return Group(kWithNccl);
}

Tensor sharded_matmul(const Group& group, const Tensor& a, const Tensor& b) {
  const bool fits = a.ndim() == 2 && b.ndim() == 2 && a.shape()[1] == b.shape()[0] * group.size();
  if (!group.all_reduce(full({}, fits, {.device = Device()}), "min").item<bool>()) {
    fail<ValueError>(
        "sharded_matmul: on some rank the columns of a are not {} times the rows of b; here they "
        "are {} and {}",
        group.size(), a.shape(), b.shape());
  }
  const DType dtype = promote("sharded_matmul", a.dtype(), b.dtype());
  const int64_t share = b.shape()[0];
  Tensor total;
  for (int owner = 0; owner < group.size(); ++owner) {
    const Tensor term =
        matmul(view_range(a, 1, owner * share, (owner + 1) * share), group.broadcast(b, owner),
               {.out_dtype = is_narrow_float(dtype) ? std::optional(float32) : std::nullopt});
    total = owner == 0 ? term : total + term;
  }
  return converted(total, dtype);
}

}  // namespace numweft::distributed
