#pragma once

#include "backends/gpu/addressing.h"

namespace numweft::gpu {

/// The operator of a reduction or a scan, on tuples. Its first argument comes from the earlier
/// threads.
using Combine = FunctionRef<Values(const Values&, const Values&)>;

/// Reductions and scans over a power of two of consecutive threads: by shuffles within a subgroup
/// (warp), and through shared memory beyond it. The whole workgroup must make each call, and in a
/// loop a barrier must separate one iteration's call from the next.
class Team {
 public:
  Team(KernelBuilder& builder, int size, int subgroup)
      : builder_(builder), size_(size), subgroup_(subgroup) {}

  /// This thread's index in its team, and the team's index in the workgroup.
  Value member() const { return builder_.thread() & (size_ - 1); }
  Value index() const { return builder_.thread() / size_; }

  /// Every member gets the total. `combine` is commutative.
  Values total(const Values& values, Combine combine) const {
    return pool(values, {}, combine).total;
  }

  struct Scan {
    /// The exclusive prefix: the total of the members before this one.
    Values before;
    Values total;
  };
  Scan scan(const Values& values, const Values& identity, Combine combine) const {
    return pool(values, identity, combine);
  }

 private:
  Scan pool(const Values& values, const Values& identity, Combine combine) const;

  KernelBuilder& builder_;
  int size_;
  int subgroup_;
};

/// Element by element.
Values add_each(const Values& a, const Values& b);
Values maximum_each(const Values& a, const Values& b);
Values select_each(Value condition, const Values& if_true, const Values& if_false);

}  // namespace numweft::gpu
