#include "backends/webgpu/library.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "backends/gpu/runtime/sources.h"

namespace numweft::webgpu {
namespace {

using Declarations = std::map<std::string, std::string, std::less<>>;

bool is_in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// Takes the first word off `text`. It is empty at the end.
std::string_view take_word(std::string_view& text) {
  const auto* const begin = std::ranges::find_if(text, is_in_word);
  const auto* const end = std::find_if_not(begin, text.end(), is_in_word);
  text = {end, text.end()};
  return {begin, end};
}

/// Splits the .wgsl files into declarations. Each starts in column 0, with its keyword and then its
/// name.
Declarations read_declarations() {
  Declarations declarations;
  for (const gpu::EmbeddedSource& source : gpu::embedded_sources()) {
    if (!std::string_view(source.name).ends_with(".wgsl")) continue;
    std::istringstream lines(source.text);
    std::string name;
    for (std::string line; std::getline(lines, line);) {
      std::string_view code = std::string_view(line).substr(0, line.find("//"));
      if (code.empty()) continue;
      if (is_in_word(code[0])) {
        std::string_view words = code;
        take_word(words);
        name = take_word(words);
      }
      declarations[name].append(code).push_back('\n');
    }
  }
  return declarations;
}

void add_named(std::string_view code, std::set<std::string_view>& added, std::string& library) {
  // It is never destroyed, as other threads may compile while the process exits.
  static const Declarations& declarations = *new Declarations(read_declarations());
  while (!code.empty()) {
    const auto found = declarations.find(take_word(code));
    if (found == declarations.end() || !added.insert(found->first).second) continue;
    add_named(found->second, added, library);
    library += found->second;
  }
}

}  // namespace

std::string library_for(std::string_view code) {
  std::set<std::string_view> added;
  std::string library;
  add_named(code, added, library);
  return library;
}

}  // namespace numweft::webgpu
