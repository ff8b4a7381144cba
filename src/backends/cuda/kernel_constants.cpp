#include "backends/cuda/kernel_constants.h"

#include "backends/cuda/printer.h"
#include "base/errors.h"

namespace numweft::cuda {
namespace {

template <class Value>
void add_to(MemoKey& key, Value value) {
  key.add(value);
}
void add_to(MemoKey& key, std::string_view literal) { key.add(literal.data()); }

std::string definition(const char* name, int value) {
  return fmt::format("constexpr int {} = {};\n", name, value);
}
std::string definition(const char* name, uint32_t value) {
  return fmt::format("constexpr u32 {} = {};\n", name, value);
}
std::string definition(const char* name, bool value) {
  return fmt::format("constexpr bool {} = {};\n", name, value);
}
std::string definition(const char* name, DType dtype) {
  return fmt::format("using {} = {};\n", name, type_name(dtype));
}
std::string definition(const char* name, std::string_view text) {
  return fmt::format("#define {} {}\n", name, text);
}

}  // namespace

MemoKey KernelConstants::key() const {
  MemoKey key(header_);
  for (const Field& field : fields_)
    std::visit([&](auto value) { add_to(key, value); }, field.value);
  return key;
}

std::string KernelConstants::source() const {
  std::string text = "#include \"prelude.cuh\"\n";
  for (const Field& field : fields_)
    text += std::visit([&](auto value) { return definition(field.name, value); }, field.value);
  return text + fmt::format("#include \"{}\"\n", header_);
}

}  // namespace numweft::cuda
