// The index of sharded safetensors: a JSON object whose "weight_map" gives each array's file.

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/formats.h"

namespace numweft::io {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// An index may be as long as the format allows a shard's header to be.
constexpr int64_t kMostBytes = 100'000'000;
constexpr int kMostDepth = 32;

json parse_index(SeekableReader& file) {
  if (file.size() > kMostBytes) refuse_kind("text that is too long for an index");
  const std::string text = file.peek(file.size());
  size_t keys = count_json_keys(text, 2, kMostDepth);
  json index;
  try {
    index = json::parse(text);
  } catch (const json::exception& error) {
    refuse_kind(fmt::format("not valid JSON: {}", quote(error.what())));
  }
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    refuse_kind("JSON with no \"weight_map\" object");
  for (const json& section : index) keys -= section.is_object() ? section.size() : 0;
  if (keys != 0) fail<ValueError>("it gives one name twice");
  return index;
}

/// The relative path of an array's shard. An index is untrusted input, so a path that leaves its
/// folder is refused.
std::string shard_of(std::string_view name, const json& value) {
  if (!value.is_string()) fail<ValueError>("the shard of {} is not a file's name", quote(name));
  const fs::path shard = fs::path(value.get<std::string>()).lexically_normal();
  if (shard.empty() || shard.is_absolute() || *shard.begin() == "..") {
    fail<ValueError>("the shard of {} is {}, which is not a file in or below the index's folder",
                     quote(name), quote(value.get<std::string>()));
  }
  return shard;
}

}  // namespace

Members read_shards(SeekableReader& index, const std::string& path, Device device,
                    const LoadOptions& options) {
  const json parsed = parse_index(index);
  std::vector<std::string_view> names;
  std::vector<const json*> files;
  for (const auto& [name, file] : parsed["weight_map"].get_ref<const json::object_t&>()) {
    names.emplace_back(name);
    files.push_back(&file);
  }

  struct Shard {
    std::vector<std::string> names;
    /// Where each of them goes in the result.
    std::vector<size_t> places;
  };
  std::map<std::string, Shard> shards;
  size_t count = 0;
  for (const size_t i : select_members(names, options)) {
    Shard& shard = shards[shard_of(names[i], *files[i])];
    shard.names.emplace_back(names[i]);
    shard.places.push_back(count++);
  }

  // Do not resolve symbolic links to find the folder: a model cache links each file to a blob
  // elsewhere.
  const fs::path folder = fs::path(path).parent_path();
  // Open every shard first, so that a missing one is reported before the others have taken minutes
  // to load.
  for (const auto& [name, shard] : shards) const InputFile present("load", folder / name);
  Members members(count);
  for (const auto& [name, shard] : shards) {
    InputFile file("load", folder / name);
    const LoadOptions wanted{shard.names};
    Members found = naming(quote(name), [&] { return read_safetensors(file, device, wanted); });
    file.finish();
    for (size_t i = 0; i < found.size(); ++i) members[shard.places[i]] = std::move(found[i]);
  }
  return members;
}

Metadata read_index_metadata(SeekableReader& index) {
  const json given = parse_index(index).value("metadata", json());
  if (given.is_null()) return {};
  if (!given.is_object()) fail<ValueError>("its metadata is not a JSON object");
  Metadata metadata;
  for (const auto& [key, value] : given.get_ref<const json::object_t&>())
    metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  return metadata;
}

}  // namespace numweft::io
