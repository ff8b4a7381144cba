#pragma once

// Arguments that are a path, or one of Python's binary file objects.

#include <memory>

#include "arguments.h"

namespace numweft::python {

/// A FileSource or a FileTarget, with the stream that it may refer to. It lasts for one call.
template <class Endpoint>
struct File {
  Endpoint endpoint;
  std::shared_ptr<std::iostream> stream{};
};

template <class Endpoint>
struct Converter<File<Endpoint>> {
  static constexpr auto kName =
      Converter<Path>::kName + nb::detail::const_name(" | typing.IO[bytes]");
  static File<Endpoint> convert(nb::handle object);
};

}  // namespace numweft::python
