#include "define.h"

namespace numweft::python {

void bind_distance(nb::module_& module) {
  nb::module_ scope = area(module, "distance");
  using namespace distance;
  define(
      scope, "cdist",
      [](const Tensor& a, const Tensor& b, const std::string& metric, double p) {
        return cdist(a, b, {metric, p});
      },
      "XA"_a, "XB"_a, "metric"_a = "euclidean", nb::kw_only(), "p"_a = 2.0,
      "The distance from each row of XA to each of XB.");
  define(
      scope, "pdist",
      [](const Tensor& x, const std::string& metric, double p) { return pdist(x, {metric, p}); },
      "X"_a, "metric"_a = "euclidean", nb::kw_only(), "p"_a = 2.0,
      "The distance of each pair of rows, as a vector.");
  define(scope, "squareform", squareform, "X"_a, nb::kw_only(), "checks"_a = true,
         "From a vector of distances to their matrix, or back.");
}

}  // namespace numweft::python
