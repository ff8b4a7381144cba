#pragma once

#include <memory>

#include "base/locks.h"
#include "numweft/distributed.h"
#include "numweft/tensor.h"

namespace numweft::distributed {

/// Moves contiguous arrays of at most `kMostBytes` for each rank, on the device that it can reach.
class Transport {
 public:
  static constexpr int64_t kMostBytes = int64_t{1} << 30;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual Device device() const = 0;
  /// An all-reduce with addition, of float32 or float64.
  virtual void sum(const Tensor& x, const Tensor& total) = 0;
  virtual void broadcast(const Tensor& x, int root) = 0;
  /// `all` has a row for each rank, and in `all_to_all` so has `x`.
  virtual void all_gather(const Tensor& x, const Tensor& all) = 0;
  virtual void all_to_all(const Tensor& x, const Tensor& all) = 0;
};

/// A host transport that also knows the ranks, and carries point-to-point messages. It is never
/// destroyed: at exit it notifies the other ranks, so that none waits for it for ever.
class Communicator : public Transport {
 public:
  int rank = 0;
  int size = 1;
  int local_rank = 0;

  Device device() const final { return {}; }
  /// Throws unless every rank gives the same description of its call.
  virtual void agree(std::string_view name, const std::string& description) = 0;
  /// Like `agree`, for a call that can be put off. If the ranks differ it returns false, and those
  /// that are in `agree` go on waiting, as if no offer had been made. Until the next `agree`
  /// all further offers then fail at once, as the ranks may not make equally many.
  virtual bool offer(std::string_view name, const std::string& description) = 0;
  /// The transport may keep `x` until it is delivered, so nothing else may write to it.
  virtual void send(const Tensor& x, int destination) = 0;
  virtual Tensor receive(int source) = 0;
  virtual Communicator& split(int color, int key) = 0;
};

struct Group::State {
  Communicator& ranks;
  /// Null unless the NCCL back end was requested.
  std::unique_ptr<Transport> nccl{};
  /// Held from the agreement on a collective to its end.
  ForkSafeMutex mutex{};
  /// How many GradientAveragers the group has had.
  int averagers = 0;
};

/// Null if no launcher has started this process, and nothing else in it has started MPI.
Communicator* mpi_world();
/// Creates an NCCL transport. It is a collective call, which all ranks make together. This
/// transport's `sum` also works in place, on complex numbers, and at any size.
std::unique_ptr<Transport> connect_nccl(Communicator& ranks, Device device);

}  // namespace numweft::distributed
