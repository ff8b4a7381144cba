#pragma once

// Portable GPU kernels. C++ loops and arrays run while the kernel is built, and so unroll; `loop`
// and `when` run on the device. A kernel may not assume that its groups run at the same time.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "ir/arithmetic.h"

namespace numweft::ir {

/// The number of threads in every workgroup (a thread block, in CUDA's terms).
inline constexpr int kGroupSize = 256;

/// As the immediate of a kAtomicAdd, this makes it take the maximum.
inline constexpr uint64_t kAtomicMaximum = 1;

struct Parameter {
  enum class Kind : uint8_t { kScalar, kReadBuffer, kWriteBuffer };
  Kind kind;
  DType type;
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  Nodes nodes;
  /// Limits the registers of a thread, so that this many groups fit on a multiprocessor.
  int resident_groups = 1;
  /// Whether the kernel has long unrolled runs of arithmetic, in which a compiler would find
  /// nothing more to simplify.
  bool is_hand_unrolled = false;
};

/// A buffer in global memory, or an array in a workgroup's shared memory. Indices count elements.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Value handle) : handle_(handle) {}

  DType type() const { return handle_.type(); }
  Value load(Value index) const { return load(index, 1)[0]; }
  void store(Value index, Value value) const { store(index, Values{value}); }

  // Vector loads and stores. The count is a power of two, and the elements are adjacent and aligned
  // to their total size.
  Values load(Value index, int count) const;
  void store(Value index, const Values& values) const;

  // Atomics are for integers, whose results do not depend on the order. Both take int32, and a sum
  // in a buffer may be int64.
  void atomic_add(Value index, Value amount) const;
  void atomic_max(Value index, Value value) const;

 private:
  Value handle_;
};

/// A register that can be assigned to.
class Variable {
 public:
  explicit Variable(Value initial);

  Value get() const;
  void set(Value value) const;

 private:
  Value handle_;
};

using Variables = std::vector<Variable>;
Variables make_variables(const Values& initial);
Values get(const Variables& variables);
void set(const Variables& variables, const Values& values);

class KernelBuilder : public Builder {
 public:
  // A launch passes its arguments in the order of these calls.
  Value scalar(DType type);
  Memory read_buffer(DType type);
  Memory write_buffer(DType type);

  /// Declares an array in shared memory, aligned to 16 bytes.
  Memory shared(DType type, int length);

  /// This thread's number in its group, and the group's in the launch, as int32.
  Value thread();
  Value group();

  /// A butterfly shuffle: returns the `value` of thread `thread() ^ lanes`, which must be in the
  /// same subgroup. Every thread must reach this call.
  Value shuffle(Value value, int lanes);

  /// A workgroup barrier, which orders accesses to shared memory. Every thread of the group must
  /// reach it.
  void barrier();
  /// Like `barrier`, but also makes the group's writes to buffers visible to all its threads.
  void buffer_barrier();
  void when(Value condition, FunctionRef<void()> body);
  void when(Value condition, FunctionRef<void()> body, FunctionRef<void()> otherwise);
  /// For counter = begin; counter < end; counter += step. Unrolling it lets the loads of several
  /// rounds be in flight together.
  void loop(const Term& begin, Value end, const Term& step, FunctionRef<void(Value)> body,
            int unroll = 1);

  /// The values of `compute` where `condition` holds, without running it elsewhere.
  Values guarded(Value condition, FunctionRef<Values()> compute, const Values& otherwise);

  /// Leaves `body` for the end of the kernel, which every thread reaches.
  void at_end(std::function<void()> body) { endings_.push_back(std::move(body)); }

  Kernel finish(std::string name, int resident_groups = 1);

 private:
  std::optional<Value> lowered(const Node& node, const Values& args) override;
  Value parameter(Parameter::Kind kind, DType type);

  std::vector<Parameter> parameters_;
  std::vector<std::function<void()>> endings_;
};

}  // namespace numweft::ir
