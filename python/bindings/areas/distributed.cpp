#include <algorithm>

#include "define.h"

namespace numweft::python {

using distributed::GradientAverager;
using distributed::Group;

template <>
struct Converter<Group> : ClassConverter<Group> {
  static constexpr auto kName = nb::detail::const_name("Group");
};

namespace {

/// Whatever is past the ends is out of range too.
int as_int(int64_t number) {
  return static_cast<int>(std::clamp<int64_t>(number, INT32_MIN, INT32_MAX));
}

/// Destroying an averager waits for its thread, which may need the GIL to release a borrowed array.
struct BoundAverager {
  explicit BoundAverager(const GradientAverager& made) : averager(made) {}
  BoundAverager(const BoundAverager&) = delete;
  BoundAverager& operator=(const BoundAverager&) = delete;
  ~BoundAverager() {
    without_gil([&] { averager.reset(); });
  }

  std::optional<GradientAverager> averager;
};

}  // namespace

void bind_distributed(nb::module_& module) {
  nb::module_ scope = area(module, "distributed");
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Group> group(scope, "Group",
                          "Processes that make the same collective calls, in the same order.");
  group.def_prop_ro("rank", &Group::rank, "This process's number in the group.")
      .def_prop_ro("size", &Group::size, "How many processes there are.")
      .def_prop_ro("local_rank", &Group::local_rank,
                   "Its number among the processes on this machine.")
      .def("barrier", &Group::barrier, released, "Waits until every rank has called it.");
  define(
      group, "device",
      [](const Group& self, MaybeDevice kind) {
        return self.device((kind ? *kind : best_device()).kind());
      },
      optional("kind"),
      "This rank's own device of a kind, such as 'cuda'. Unset, of the best kind.");
  define(
      group, "all_reduce",
      [](const Group& self, const Tensor& x, const std::string& op) {
        return self.all_reduce(x, op);
      },
      "x"_a, "op"_a = "sum",
      "The 'sum', 'mean', 'prod', 'max' or 'min' over the ranks, element by element.");
  define(
      group, "broadcast",
      [](const Group& self, const Tensor& x, int64_t root) {
        return self.broadcast(x, as_int(root));
      },
      "x"_a, "root"_a = 0, "A copy of the array of rank `root`.");
  define(
      group, "all_gather",
      [](const Group& self, const Tensor& x, int64_t axis) { return self.all_gather(x, axis); },
      "x"_a, "axis"_a = 0, "The arrays of all ranks, joined along an axis.");
  define(
      group, "reduce_scatter",
      [](const Group& self, const Tensor& x, const std::string& op, int64_t axis) {
        return self.reduce_scatter(x, op, axis);
      },
      "x"_a, "op"_a = "sum", "axis"_a = 0, "This rank's equal part of what `all_reduce` gives.");
  define(
      group, "all_to_all",
      [](const Group& self, const Tensor& x, int64_t axis) { return self.all_to_all(x, axis); },
      "x"_a, "axis"_a = 0,
      "Cuts `x` into an equal part for each rank, and joins those that this one gets.");
  define(
      group, "send",
      [](const Group& self, const Tensor& x, int64_t destination) {
        self.send(x, as_int(destination));
      },
      "x"_a, "destination"_a, "Sends a copy, without waiting for the receiver.");
  define(
      group, "recv",
      [](const Group& self, int64_t source, MaybeDevice device) {
        return self.recv(as_int(source), or_default(device));
      },
      "source"_a, optional("device"), "The next array that `source` has sent.");
  define(
      group, "split",
      [](const Group& self, int64_t color, int64_t key) {
        return self.split(color > INT32_MAX ? -1 : as_int(color), as_int(key));
      },
      "color"_a, "key"_a = 0,
      "The group of the ranks that give the same color, in order of their keys.");

  define(
      scope, "init", [](const std::string& backend) { return distributed::init({backend}); },
      "backend"_a = "mpi",
      "All the processes that mpirun has started, or a group of one. With 'nccl', CUDA arrays go "
      "from card to card.");
  define(scope, "sharded_matmul", distributed::sharded_matmul, "group"_a, "a"_a, "b"_a,
         "This rank's rows of a @ b, from its rows of each.");

  nb::class_<BoundAverager>(scope, "GradientAverager",
                            "Averages the parameters' gradients over a group, while `backward` "
                            "is still finding the rest.")
      .def(
          "__init__",
          [](BoundAverager* self, Argument<Group> ranks, Argument<Tensors> parameters,
             Argument<int64_t> bucket_bytes) {
            const auto make = +[](const Group& g, const Tensors& x, int64_t bytes) {
              return GradientAverager(g, x, bytes);
            };
            new (self)
                BoundAverager(wrap("GradientAverager", make)(ranks, parameters, bucket_bytes));
          },
          "group"_a, "parameters"_a, "bucket_bytes"_a = 1 << 24)
      .def(
          "finish", [](const BoundAverager& self) { self.averager->finish(); }, released,
          "After `backward`: leaves in each `grad` the mean over the ranks.");
}

}  // namespace numweft::python
