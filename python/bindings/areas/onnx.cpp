#include "define.h"

namespace numweft::python {

namespace {

using Infos = nb::typed<nb::list, nb::any>;
using Arrays = nb::typed<nb::dict, std::string, Tensor>;

Infos to_python(const std::vector<onnx::ValueInfo>& infos) {
  Infos list;
  for (const auto& [name, dtype, shape] : infos) {
    nb::list sizes;
    for (const onnx::Dimension& size : shape.value_or(std::vector<onnx::Dimension>()))
      std::visit([&](const auto& each) { sizes.append(each); }, size);
    list.append(nb::make_tuple(name, python::to_python(dtype),
                               shape ? nb::object(nb::tuple(sizes)) : nb::none()));
  }
  return list;
}

Arrays to_python(const TensorDict& arrays) {
  Arrays dict;
  for (const auto& [name, x] : arrays) dict[nb::cast(name)] = nb::cast(x, nb::rv_policy::copy);
  return dict;
}

TensorDict to_arrays(const Arrays& dict) {
  TensorDict arrays;
  arrays.reserve(dict.size());
  for (const auto& [name, x] : dict) {
    if (as_tensor(x) == nullptr) refuse(x, "a numweft array");
    arrays.emplace_back(convert<std::string>(name), *as_tensor(x));
  }
  return arrays;
}

/// Python keeps the weights in a dict of its own, so the graph must not keep them alive too.
std::pair<onnx::Model, Arrays> taken_apart(onnx::Model model) {
  Arrays weights = to_python(std::exchange(model.weights, {}));
  return {std::move(model), std::move(weights)};
}

}  // namespace

void bind_onnx(nb::module_& module) {
  nb::module_ scope = area(module, "onnx");
  nb::class_<onnx::Model>(scope, "Graph")
      .def("inputs", [](const onnx::Model& model) { return to_python(model.inputs()); })
      .def("outputs", [](const onnx::Model& model) { return to_python(model.outputs()); })
      .def("device", &onnx::Model::device)
      .def("run",
           [](const onnx::Model& model, const Arrays& inputs, const Arrays& weights) {
             const TensorDict given = to_arrays(inputs);
             const TensorDict used = to_arrays(weights);
             return to_python(without_gil([&] { return model.run(given, used); }));
           })
      .def("astype", [](onnx::Model model, const Arrays& weights, Argument<DType> dtype) {
        model.weights = to_arrays(weights);
        const DType wanted = dtype.get("astype");
        return taken_apart(without_gil([&] { return model.astype(wanted); }));
      });
  scope.def(
      "load",
      [](Argument<Path> path, Argument<MaybeDevice> device) {
        const std::string file = path.get("onnx.load").text;
        const MaybeDevice where = device.get("onnx.load");
        return taken_apart(without_gil([&] { return onnx::load(file, where); }));
      },
      "path"_a, optional("device"));
}

}  // namespace numweft::python
