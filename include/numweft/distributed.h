#pragma once

// Several processes, which mpirun has started, working together.

#include <memory>
#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft::distributed {

/// Some processes, each with its rank. All of them make the same collective calls in the same
/// order, with arrays of one shape and dtype; if they do not, each gets a ValueError. If one has
/// ended, the others get a DeviceError. Results are new arrays on the argument's device, with no
/// derivatives.
class NUMWEFT_API Group {
 public:
  int rank() const;
  int size() const;
  /// This process's rank among all the processes on this machine.
  int local_rank() const;
  /// This rank's device of a kind. The machine's devices are assigned round-robin by local rank.
  Device device(DeviceKind kind = best_device().kind()) const;

  /// `op` is "sum", "mean", "prod", "max" or "min". The dtype stays, but the mean of integers is a
  /// float.
  Tensor all_reduce(const Tensor& x, const std::string& op = "sum") const;
  Tensor broadcast(const Tensor& x, int root = 0) const;
  /// The arrays of all ranks, joined along `axis`. Arrays without dimensions give a vector.
  Tensor all_gather(const Tensor& x, int64_t axis = 0) const;
  /// This rank's equal part, along `axis`, of what `all_reduce` gives.
  Tensor reduce_scatter(const Tensor& x, const std::string& op = "sum", int64_t axis = 0) const;
  /// Cuts `x` along `axis` into an equal part for each rank, and joins those that this one gets.
  Tensor all_to_all(const Tensor& x, int64_t axis = 0) const;
  void barrier() const;

  /// It takes a copy and does not wait for the receiver, which gets the arrays in order.
  void send(const Tensor& x, int destination) const;
  /// The next array that `source` has sent, whatever its shape and dtype.
  Tensor recv(int source, Device device = default_device()) const;

  /// The ranks that give the same `color`, in order of `key` and then of their present ranks. A
  /// group lasts until the process ends.
  Group split(int color, int key = 0) const;

  // For the library's own use.
  struct State;
  explicit Group(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& internal() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

struct InitOptions {
  /// With "mpi", a GPU's arrays travel through the host. With "nccl", collectives on this rank's
  /// CUDA device go straight from card to card, and each rank needs a card of its own.
  std::string backend = "mpi";
};

/// Returns the group of all the processes. A process that was started alone is a group of one, and
/// needs no MPI; one of several that torchrun has started gets a DeviceError. If the default device
/// is a GPU, it is changed to this rank's GPU.
NUMWEFT_API Group init(const InitOptions& options = {});

/// This rank's rows of a @ b, given its rows of `a` and of `b`. Each rank holds an equal share of
/// the rows of `b`, and needs memory for only one other share at a time.
NUMWEFT_API Tensor sharded_matmul(const Group& group, const Tensor& a, const Tensor& b);

/// Averages the gradients of parameters over a group, in buckets, while `backward` is still
/// computing the rest. Every rank makes one, with matching parameters in the order in which the
/// model uses them. Over NCCL, `backward` makes collective calls of the group.
class NUMWEFT_API GradientAverager {
 public:
  GradientAverager(const Group& group, const Tensors& parameters, int64_t bucket_bytes = 1 << 24);

  /// After `backward`: waits, and leaves in each `grad` the mean over the ranks. One that is
  /// missing counts as zeros.
  void finish() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace numweft::distributed
