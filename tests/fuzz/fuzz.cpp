// libFuzzer's entry for each parser. FUZZ_TARGET names one. A parser may refuse, and nothing else.

#include <numweft/numweft.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "backends/gpu/runtime/kernel_cache.h"

namespace {

namespace fs = std::filesystem;
namespace nw = numweft;

class Scratch {
 public:
  Scratch() {
    fs::create_directory(folder);
    setenv("NUMWEFT_CACHE_DIR", folder.c_str(), 1);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  const fs::path folder = fs::temp_directory_path() / ("numweft-fuzz-" + std::to_string(getpid()));
};

void write(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// The first bytes are the shapes, and the rest the subscripts.
void contract(std::string_view input) {
  constexpr size_t kMostArrays = 3;
  if (input.size() < kMostArrays) return;
  nw::Tensors arrays;
  const std::string subscripts(input.substr(kMostArrays));
  for (size_t i = 0; i < kMostArrays && std::cmp_less_equal(i, std::ranges::count(subscripts, ','));
       ++i) {
    const auto bits = static_cast<uint8_t>(input[i]);
    nw::Dims shape;
    for (int d = 0; d < bits % 4; ++d) shape.push_back(bits >> (2 * d + 2) & 3);
    arrays.push_back(nw::ones(shape));
  }
  nw::einsum(subscripts, arrays);
}

/// The fuzzer learns to forge one from the comparison, and the entry is then a sound one.
bool has_right_checksum(std::string_view entry) {
  uint64_t hash = 0xCBF29CE484222325;
  for (size_t i = 16; i < entry.size(); ++i)
    hash = (hash ^ static_cast<uint8_t>(entry[i])) * 0x100000001B3;
  return std::strtoull(std::string(entry.substr(0, 16)).c_str(), nullptr, 16) == hash;
}

/// Nothing of a damaged entry may be used.
void read_cache(const fs::path& folder, std::string_view entry) {
  const auto cached = [] {
    return nw::gpu::cached_on_disk("key", [] { return std::string("kernel"); });
  };
  static const std::string kFirst = cached();
  write(fs::directory_iterator(folder)->path(), entry);
  if (cached() != kFirst && !has_right_checksum(entry)) std::abort();
}

/// Reads a model, and traces it on small inputs. It is not run, as a sound model may take any time.
void trace_model(const fs::path& file) {
  const nw::onnx::Model model = nw::onnx::load(file);
  nw::TensorDict inputs;
  for (const auto& [name, dtype, declared] : model.inputs()) {
    nw::Dims shape;
    for (const nw::onnx::Dimension& size : declared.value_or(std::vector<nw::onnx::Dimension>()))
      shape.push_back(size.index() == 0 ? std::get<int64_t>(size) : 2);
    inputs.emplace_back(name, nw::broadcast_to(nw::ones({}, {dtype}), shape));
  }
  nw::compile([&](const nw::Tensors& /*none*/) {
    model.run(inputs);
    return nw::Tensors();
  })({});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const Scratch kScratch;
  static const std::string kTarget = std::getenv("FUZZ_TARGET");
  const std::string_view input(data, size);
  if (kTarget == "cache") {
    read_cache(kScratch.folder, input);
    return 0;
  }
  const fs::path file = kScratch.folder / ("input." + kTarget);
  if (kTarget != "einsum") write(file, input);
  try {
    if (kTarget == "einsum") contract(input);
    if (kTarget == "mtx") nw::sparse::mmread(file);
    const bool has_metadata = kTarget == "safetensors" || kTarget == "json" || kTarget == "gguf";
    if (kTarget == "npy" || kTarget == "npz" || has_metadata) nw::detail::load_any(file, {});
    if (kTarget == "onnx") nw::onnx::load(file);
    if (kTarget == "graph") trace_model(file);
    if (kTarget == "sparse") nw::sparse::load_npz(file);
    if (has_metadata) nw::load_metadata(file);
  } catch (const nw::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
