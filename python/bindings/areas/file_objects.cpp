#include "file_objects.h"

#include <cstring>
#include <istream>

namespace numweft::python {
namespace {

/// No call of `read` or `write` moves more, so Python never holds a second copy of a large array.
constexpr std::streamsize kPieceBytes = 1 << 20;

bool is_a(nb::handle file, const char* io_class) {
  return nb::isinstance(file, nb::module_::import_("io").attr(io_class));
}

/// A stream over a file object, with only the calls that the library makes. Each takes the GIL.
class FileObject final : private std::streambuf, public std::iostream {
 public:
  explicit FileObject(nb::handle file) : std::iostream(this), file_(file) {}

 private:
  std::streamsize xsgetn(char* destination, std::streamsize count) override {
    const nb::gil_scoped_acquire acquired;
    std::streamsize done = 0;
    while (done < count) {
      const std::streamsize wanted = std::min(kPieceBytes, count - done);
      const nb::bytes piece(file_.attr("read")(wanted));
      const auto got = static_cast<std::streamsize>(piece.size());
      if (got == 0 || got > wanted) break;
      std::memcpy(destination + done, piece.c_str(), got);
      done += got;
    }
    return done;
  }

  std::streamsize xsputn(const char* source, std::streamsize count) override {
    const nb::gil_scoped_acquire acquired;
    std::streamsize done = 0;
    while (done < count) {
      const std::streamsize offered = std::min(kPieceBytes, count - done);
      const nb::object result = file_.attr("write")(nb::bytes(source + done, offered));
      // A raw file may take only a part, and says None if it would block. Others take it all.
      const std::streamsize taken = !result.is_none()          ? convert<int64_t>(result)
                                    : is_a(file_, "RawIOBase") ? 0
                                                               : offered;
      if (taken <= 0 || taken > offered) break;
      done += taken;
    }
    return done;
  }

  std::streampos seekoff(std::streamoff offset, std::ios::seekdir from,
                         std::ios::openmode /*which*/) override {
    const nb::gil_scoped_acquire acquired;
    if (!nb::hasattr(file_, "seek") ||
        (nb::hasattr(file_, "seekable") && !nb::bool_(file_.attr("seekable")())))
      return -1;
    file_.attr("seek")(offset, from == std::ios::beg ? 0 : from == std::ios::cur ? 1 : 2);
    return convert<int64_t>(file_.attr("tell")());
  }

  std::streampos seekpos(std::streampos position, std::ios::openmode which) override {
    return seekoff(position, std::ios::beg, which);
  }

  nb::handle file_;
};

}  // namespace

template <class Endpoint>
File<Endpoint> Converter<File<Endpoint>>::convert(nb::handle object) {
  if (nb::isinstance<nb::str>(object) || nb::isinstance<nb::bytes>(object) ||
      nb::hasattr(object, "__fspath__"))
    return {python::convert<Path>(object).text};
  constexpr bool kReads = std::is_same_v<Endpoint, FileSource>;
  if (!nb::hasattr(object, kReads ? "read" : "write")) refuse(object, "a path or a file object");
  if (is_a(object, "TextIOBase")) refuse(object, "a file that is open in binary mode");
  const auto stream = std::make_shared<FileObject>(object);
  using Stream = std::variant_alternative_t<1, Endpoint>;
  return {Stream(*stream), stream};
}

template struct Converter<File<FileSource>>;
template struct Converter<File<FileTarget>>;

}  // namespace numweft::python
