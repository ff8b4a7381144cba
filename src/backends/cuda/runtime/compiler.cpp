#include "backends/cuda/runtime/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

#include "backends/gpu/runtime/kernel_cache.h"
#include "backends/gpu/runtime/sources.h"
#include "base/shared_library.h"

namespace numweft::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;
/// From this version on NVRTC has a cache, from which a program comes without the assembler's log.
constexpr std::pair kFirstWithCache{12, 9};
constexpr std::pair kFirstWithSparseWgmma{12, 2};
constexpr std::string_view kHeaderSuffix = ".cuh";

/// Where to look for NVRTC: the loader's own path first, then where pip, conda and NVIDIA's
/// installer put it.
std::vector<fs::path> folders_to_search(int major) {
  const fs::path packages = folder_of(&gpu::embedded_sources).parent_path();
  std::vector<fs::path> folders{"", packages / fmt::format("nvidia/cu{}/lib", major),
                                packages / "nvidia/cuda_nvrtc/lib"};
  for (const auto& [variable, below] : {std::pair{"CONDA_PREFIX", "lib"}, {"CUDA_HOME", "lib64"}}) {
    if (const char* base = std::getenv(variable); base != nullptr && *base == '/') {
      folders.push_back(fs::path(base) / below);
    }
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

struct Headers {
  std::vector<const char*> names;
  std::vector<std::string> texts;

  /// A file in NUMWEFT_KERNEL_DIR takes the place of the built-in one of its name.
  Headers() {
    const char* folder = std::getenv("NUMWEFT_KERNEL_DIR");
    for (const gpu::EmbeddedSource& source : gpu::embedded_sources()) {
      if (!std::string_view(source.name).ends_with(kHeaderSuffix)) continue;
      names.push_back(source.name);
      texts.emplace_back(source.text);
      if (folder == nullptr) continue;
      if (const std::ifstream file{fs::path(folder) / fs::path(source.name).filename()}) {
        texts.back() = (std::ostringstream() << file.rdbuf()).str();
      }
    }
  }
};

const Headers& headers() {
  static const Headers* const kHeaders = new Headers;
  return *kHeaders;
}

/// Appends to a cache key the text of the headers that it includes, transitively. Other headers are
/// left out, so that changing them does not invalidate the kernel.
void append_included_headers(std::string& text) {
  std::vector<bool> is_in(headers().names.size());
  for (size_t end = 0; (end = text.find(kHeaderSuffix, end)) != std::string::npos;) {
    end += kHeaderSuffix.size();
    // A comment may name a header too.
    const size_t line = text.find_first_not_of(' ', text.rfind('\n', end - 1) + 1);
    if (text.compare(line, 2, "//") == 0) continue;
    for (size_t i = 0; i < is_in.size(); ++i) {
      if (is_in[i] || !std::string_view(text).substr(0, end).ends_with(headers().names[i]))
        continue;
      is_in[i] = true;
      text += headers().texts[i];
    }
  }
}

std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

Compiler::Compiler(int newest_major) {
  if (const char* chosen = std::getenv("NUMWEFT_NVRTC"); chosen != nullptr && *chosen != '\0') {
    if (try_open(chosen, newest_major)) return;
    fail<DeviceError>("NUMWEFT_NVRTC: {} is not an NVRTC library of version {} to {}",
                      quote(chosen), kOldestMajor, newest_major);
  }
  for (int major = newest_major; major >= kOldestMajor; --major) {
    for (const fs::path& folder : folders_to_search(major)) {
      if (try_open(folder / fmt::format("libnvrtc.so.{}", major), newest_major)) return;
    }
  }
  fail<DeviceError>(
      "NVRTC {} was not found; install nvidia-cuda-nvrtc{} with pip or cuda-nvrtc with conda, or "
      "set NUMWEFT_NVRTC to the library's path",
      newest_major, newest_major == kOldestMajor ? "-cu12" : "");
}

bool Compiler::try_open(const std::string& path, int newest_major) {
  const SharedLibrary library(path);
  if (!library.is_open()) return false;
  int (*version)(int*, int*) = nullptr;
  library.find("nvrtcVersion", version);
  int major = 0;
  int minor = 0;
  version(&major, &minor);
  if (major < kOldestMajor || major > newest_major) return false;
  version_ = fmt::format("{}.{}", major, minor);
  has_cache_ = std::pair{major, minor} >= kFirstWithCache;
  has_sparse_wgmma_ = std::pair{major, minor} >= kFirstWithSparseWgmma;
  // NVRTC opens this by its bare name, which finds it only if it is already loaded or on the path.
  const SharedLibrary builtins(folder_of(version) / ("libnvrtc-builtins.so." + version_));

  library.find("nvrtcCreateProgram", create_);
  library.find("nvrtcDestroyProgram", destroy_);
  library.find("nvrtcCompileProgram", compile_);
  library.find("nvrtcGetNumSupportedArchs", architecture_count_);
  library.find("nvrtcGetSupportedArchs", architectures_);
  library.find("nvrtcGetProgramLogSize", log_.size);
  library.find("nvrtcGetProgramLog", log_.copy);
  library.find("nvrtcGetPTXSize", ptx_.size);
  library.find("nvrtcGetPTX", ptx_.copy);
  library.find("nvrtcGetCUBINSize", cubin_.size);
  library.find("nvrtcGetCUBIN", cubin_.copy);
  return true;
}

Target Compiler::target_for(int capability) const {
  int count = 0;
  architecture_count_(&count);
  std::vector<int> known(count);
  architectures_(known.data());
  if (std::ranges::find(known, capability) != known.end()) return {capability};
  // PTX for 90a runs on Hopper alone.
  std::erase_if(known, [&](int other) { return other > capability || other == 90; });
  if (known.empty()) fail<DeviceError>("NVRTC {} cannot compile for sm_{}", version_, capability);
  return {std::ranges::max(known), true};
}

std::vector<std::string> Compiler::options_for(Target target) const {
  // Only "90a" has wgmma. Only an explicit fma may fuse, as on the CPU.
  std::vector<std::string> options{
      fmt::format("--gpu-architecture={}_{}{}", target.ptx ? "compute" : "sm", target.capability,
                  target.capability == 90 ? "a" : ""),
      "--std=c++20", "--fmad=false", "--device-as-default-execution-space"};
  if (has_cache_) options.emplace_back("--no-cache");
  return options;
}

std::string Compiler::Output::read(Program program) const {
  size_t bytes = 0;
  size(program, &bytes);
  std::string text(bytes, '\0');
  copy(program, text.data());
  return text;
}

std::string Compiler::compile(const std::string& source, Target target) const {
  std::string key = "NVRTC " + version_;
  for (const std::string& option : options_for(target)) key += " " + option;
  key += "\n" + source;
  append_included_headers(key);
  return gpu::cached_on_disk(key, [&] { return build(source, target).binary; });
}

Build Compiler::build(const std::string& source, Target target) const {
  Build first = run(source, target);
  // C7517 is ptxas's note that it has inserted a wait for wgmma. The code is matched because the
  // wording varies. hopper.cuh says why such a binary is not trusted.
  if (first.log.find("(C7517)") == std::string::npos) return first;
  return {run("#define NUMWEFT_SERIAL_WGMMA\n" + source, target).binary, std::move(first.log)};
}

Build Compiler::run(const std::string& source, Target target) const {
  Program program = nullptr;
  if (create_(&program, source.c_str(), "kernel.cu", static_cast<int>(headers().names.size()),
              pointers_to(headers().texts).data(), headers().names.data()) != 0) {
    fail<DeviceError>("NVRTC {} could not start a compilation", version_);
  }
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, destroy_);
  const std::vector<std::string> options = options_for(target);
  if (compile_(program, static_cast<int>(options.size()), pointers_to(options).data()) != 0) {
    fail<DeviceError>("NVRTC {} could not compile a kernel for sm_{}:\n{}", version_,
                      target.capability, log_.read(program).c_str());
  }
  return {(target.ptx ? ptx_ : cubin_).read(program), log_.read(program)};
}

}  // namespace numweft::cuda
