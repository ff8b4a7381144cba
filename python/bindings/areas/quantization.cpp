#include "quantized.h"

namespace numweft::python {
namespace {

using namespace nb::literals;

nb::object python_class() {
  return nb::module_::import_("numweft._quantization").attr("QuantizedTensor");
}

/// Unlike `isinstance`, this imports nothing.
bool is_quantized(nb::handle object) {
  return as_tensor(object) == nullptr && nb::hasattr(object, "_block_layout");
}

/// `define`, for a function that gives quantised weights.
template <class Function, class... Extra>
void define_making(nb::module_& scope, const char* name, const Function& function,
                   const Extra&... extra) {
  scope.def(
      name,
      [&]<class... Parameters>(QuantizedTensor (*plain)(Parameters...)) {
        return [call = wrap(name, plain)](Argument<std::decay_t<Parameters>>... arguments) {
          return to_python(call(arguments...));
        };
      }(+function),
      extra...);
}

}  // namespace

nb::object to_python(const QuantizedTensor& weights) {
  const int64_t rows = weights.shape()[weights.ndim() - (weights.is_transposed() ? 1 : 2)];
  return python_class().attr("_of")(
      nb::cast(weights.words(), nb::rv_policy::copy),
      nb::make_tuple(std::string(weights.format()), rows, to_python(weights.dtype()),
                     weights.is_transposed()));
}

QuantizedTensor Converter<QuantizedTensor>::convert(nb::handle object) {
  if (!is_quantized(object)) refuse(object, "a QuantizedTensor");
  const nb::object layout = object.attr("_block_layout");
  const QuantizedTensor weights(
      python::convert<Tensor>(object.attr("_words")), python::convert<std::string>(layout[0]),
      python::convert<int64_t>(layout[1]), python::convert<DType>(layout[2]));
  return python::convert<bool>(layout[3]) ? weights.mT() : weights;
}

Weights Converter<Weights>::convert(nb::handle object, const CallArgument* among) {
  if (is_quantized(object)) return python::convert<QuantizedTensor>(object);
  return python::convert<Tensor>(object, among);
}

void bind_quantization(nb::module_& module) {
  nb::module_ scope = area(module, "quantization");
  define_making(
      scope, "quantize",
      [](const Tensor& w, const std::string& format) { return quantize(w, format); }, "w"_a,
      "format"_a);
  define_making(
      scope, "from_blocks",
      [](const Tensor& blocks, const std::string& format, DType dtype) {
        return QuantizedTensor::from_blocks(blocks, format, dtype);
      },
      "blocks"_a, "format"_a, "dtype"_a);
  define_making(
      scope, "astype", [](const QuantizedTensor& w, DType dtype) { return w.astype(dtype); }, "w"_a,
      "dtype"_a);
  define(scope, "to_blocks", [](const QuantizedTensor& w) { return w.to_blocks(); }, "w"_a);
  define(scope, "shape", [](const QuantizedTensor& w) { return w.shape(); }, "w"_a);
  define(
      scope, "dequantize",
      [](const QuantizedTensor& w, MaybeDType dtype) { return w.dequantize(dtype); }, "w"_a,
      optional("dtype"));
  define(
      scope, "matmul", [](const Tensor& a, const QuantizedTensor& b) { return matmul(a, b); },
      "a"_a, "b"_a);
}

}  // namespace numweft::python
