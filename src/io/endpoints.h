#pragma once

// Paths and streams, as the readers and writers of every format see them.

#include <memory>
#include <string>
#include <string_view>

#include "base/errors.h"
#include "base/files.h"
#include "numweft/io.h"

namespace numweft::io {

/// Calls `work`, and prefixes `place` to the message of any ValueError or TypeError that it throws.
template <class Work>
auto naming(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const ValueError& error) {
    fail<ValueError>("{}: {}", place, error.what());
  } catch (const TypeError& error) {
    fail<TypeError>("{}: {}", place, error.what());
  }
}

/// The prefix of error messages about a source or a target: the operation and the path.
template <class Endpoint>
std::string place_of(std::string_view operation, const Endpoint& endpoint) {
  const std::string* const path = std::get_if<std::string>(&endpoint);
  return fmt::format("{}: {}", operation, path != nullptr ? quote(*path) : "the stream");
}

std::unique_ptr<SeekableReader> open_source(std::string_view operation, const FileSource& source);

/// Opens the source, and returns the result of calling `read` on it. Error messages are prefixed
/// with the source's name.
template <class Read>
auto reading(std::string_view operation, const FileSource& source, const Read& read) {
  const std::unique_ptr<SeekableReader> file = open_source(operation, source);
  try {
    auto result = naming(place_of(operation, source), [&] { return read(*file); });
    file->finish();
    return result;
  } catch (const ValueError&) {
    // If the file was rewritten meanwhile, that is the cause to report.
    file->finish();
    throw;
  }
}

/// Writes what `produce` gives. Its errors are given the target's name.
void writing(std::string_view operation, const FileTarget& target,
             FunctionRef<void(ByteSink)> produce);

/// The target's file extension in lower case, such as ".npz". It is empty for a stream.
std::string suffix_of(const FileTarget& target);

/// Whether people and programs take a file with this suffix to be of one particular format.
bool names_a_format(std::string_view suffix);

}  // namespace numweft::io
