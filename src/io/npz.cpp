// A zip archive with a .npy file for each array.

#include <miniz.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <set>

#include "core/shapes.h"
#include "io/formats.h"

namespace numweft::io {
namespace {

constexpr std::string_view kSuffix = ".npy";
/// The greatest compression ratio of deflate, in which two bits give at most 258 bytes.
constexpr uint64_t kMostInflation = 1032;

struct Archive {
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip); }

  void require(bool succeeded, std::string_view failure) {
    rethrow();
    if (!succeeded)
      fail<ValueError>("{}: {}", failure, mz_zip_get_error_string(mz_zip_get_last_error(&zip)));
  }

  void rethrow() const {
    if (thrown) std::rethrow_exception(thrown);
  }

  void open(SeekableReader& source) {
    file = &source;
    zip.m_pIO_opaque = this;
    zip.m_pRead = [](void* opaque, mz_uint64 offset, void* bytes, size_t count) -> size_t {
      Archive& self = *static_cast<Archive*>(opaque);
      if (std::cmp_greater_equal(offset, self.file->size())) return 0;
      self.file->seek(static_cast<int64_t>(offset));
      count = std::min<size_t>(count, self.file->remaining());
      try {
        self.file->read(bytes, static_cast<int64_t>(count));
        return count;
      } catch (...) {
        self.thrown = std::current_exception();
        return 0;
      }
    };
    require(mz_zip_reader_init(&zip, source.size(), MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) != 0,
            "it is not a whole zip archive");
  }

  mz_zip_archive_file_stat entry(mz_uint index) {
    mz_zip_archive_file_stat found;
    require(mz_zip_reader_file_stat(&zip, index, &found) != 0, "its directory is damaged");
    return found;
  }

  mz_zip_archive zip{};
  SeekableReader* file = nullptr;
  /// An exception from the read callback. It is stored and rethrown later, because it must not
  /// unwind through miniz's C code.
  std::exception_ptr thrown;
};

class MemberReader final : public ByteReader {
 public:
  MemberReader(Archive& archive, mz_uint index) : archive_(archive) {
    const mz_zip_archive_file_stat entry = archive.entry(index);
    if (entry.m_is_encrypted != 0) fail<ValueError>("it is encrypted");
    if (entry.m_is_supported == 0)
      fail<ValueError>("its compression method {} is neither stored nor deflate", entry.m_method);
    if (entry.m_uncomp_size > entry.m_comp_size * (entry.m_method == 0 ? 1 : kMostInflation))
      fail<ValueError>("it claims {} bytes, which {} in the archive cannot give",
                       entry.m_uncomp_size, entry.m_comp_size);
    remaining_ = static_cast<int64_t>(entry.m_uncomp_size);
    state_.reset(mz_zip_reader_extract_iter_new(&archive.zip, index, 0));
    archive.require(state_ != nullptr, "it cannot be read");
  }

  int64_t remaining() const override { return remaining_; }
  void read(void* destination, int64_t bytes) override {
    if (bytes > 0 && extract(destination, bytes) != bytes)
      fail<ValueError>("it is damaged, or shorter than its stated size");
    remaining_ -= bytes;
  }

  void finish() {
    // NumPy writes nothing after the elements, whereas a zip bomb could put gigabytes there.
    constexpr int64_t kMostSpareBytes = 1 << 16;
    if (remaining_ > kMostSpareBytes)
      fail<ValueError>("it has {} bytes after its elements", remaining_);
    read_text(remaining_);
    char beyond = 0;
    if (extract(&beyond, 1) != 0 || state_->out_buf_ofs > state_->file_stat.m_uncomp_size)
      fail<ValueError>("it inflates past its stated size");
    if (mz_zip_reader_extract_iter_free(state_.release()) == 0)
      fail<ValueError>("it is damaged: its checksum is wrong");
  }

 private:
  int64_t extract(void* destination, int64_t bytes) {
    const size_t count = mz_zip_reader_extract_iter_read(state_.get(), destination, bytes);
    archive_.rethrow();
    return static_cast<int64_t>(count);
  }

  Archive& archive_;
  std::unique_ptr<mz_zip_reader_extract_iter_state, mz_bool (*)(mz_zip_reader_extract_iter_state*)>
      state_{nullptr, mz_zip_reader_extract_iter_free};
  int64_t remaining_ = 0;
};

/// A member's full name. The one in mz_zip_archive_file_stat is truncated to a fixed length.
std::string name_of(Archive& archive, mz_uint index) {
  std::string name(mz_zip_reader_get_filename(&archive.zip, index, nullptr, 0), '\0');
  mz_zip_reader_get_filename(&archive.zip, index, name.data(), static_cast<mz_uint>(name.size()));
  if (!name.empty()) name.pop_back();
  return name;
}

/// Whether a member is a folder or a metadata file, which file managers add to the archives that
/// they make.
bool is_clutter(std::string_view name) {
  return name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store");
}

struct Listed {
  mz_uint index;
  std::string file_name;

  std::string_view name() const {
    const size_t cut = file_name.ends_with(kSuffix) ? kSuffix.size() : 0;
    return std::string_view(file_name).substr(0, file_name.size() - cut);
  }
};

std::vector<Listed> list_members(Archive& archive) {
  std::vector<Listed> members;
  uint64_t unclaimed = archive.file->size();
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive.zip); ++index) {
    const uint64_t claimed = archive.entry(index).m_comp_size;
    std::string name = name_of(archive, index);
    if (is_clutter(name)) continue;
    if (claimed > unclaimed)
      fail<ValueError>("its members overlap, or claim more bytes than it has");
    unclaimed -= claimed;
    members.push_back({index, std::move(name)});
  }
  return members;
}

bool is_npy(Archive& archive, const Listed& member) {
  if (member.file_name.ends_with(kSuffix)) return true;
  MemberReader reader(archive, member.index);
  return reader.read_text(std::min(reader.remaining(), std::ssize(kNpyMagic))) == kNpyMagic;
}

/// Refuses an archive that has members but no .npy file. PyTorch's checkpoints, spreadsheets and
/// much else are zip archives too.
void require_arrays(Archive& archive, const std::vector<Listed>& members) {
  const auto holds_array = [&](const Listed& member) { return is_npy(archive, member); };
  if (members.empty() || std::ranges::any_of(members, holds_array)) return;
  const auto is_pickle = [](const Listed& member) { return member.file_name.ends_with(".pkl"); };
  refuse_kind(std::ranges::any_of(members, is_pickle) ? fmt::format("a zip archive of {}", kPickle)
                                                      : "a zip archive with no .npy file in it");
}

Member read_member(Archive& archive, const Listed& listed, Device device) {
  std::string reason = "it is not a .npy file";
  if (is_npy(archive, listed)) {
    MemberReader reader(archive, listed.index);
    Member member = read_npy_member(reader, device);
    const auto* const other = std::get_if<OtherMember>(&member);
    if (other == nullptr || std::ssize(other->strings) == element_count(other->shape)) {
      reader.finish();
      return member;
    }
    reason = other->reason;
  }
  MemberReader reader(archive, listed.index);
  OtherMember whole{reason, {}};
  whole.strings.push_back(reader.read_text(reader.remaining()));
  reader.finish();
  return whole;
}

void add_member(Archive& archive, const std::string& name, std::string_view preamble,
                std::string_view elements, bool compress) {
  using Pieces = std::pair<std::string_view, std::string_view>;
  Pieces pieces(preamble, elements);
  const auto next = [](void* opaque, mz_uint64 /*offset*/, void* buffer, size_t room) {
    auto& [first, second] = *static_cast<Pieces*>(opaque);
    std::string_view& piece = first.empty() ? second : first;
    const size_t count = piece.copy(static_cast<char*>(buffer), room);
    piece.remove_prefix(count);
    return count;
  };
  archive.require(mz_zip_writer_add_read_buf_callback(
                      &archive.zip, (name + ".npy").c_str(), next, &pieces,
                      preamble.size() + elements.size(), nullptr, nullptr, 0,
                      compress ? MZ_DEFAULT_LEVEL : MZ_NO_COMPRESSION, nullptr, 0, nullptr, 0) != 0,
                  quote(name) + " cannot be added");
}

}  // namespace

Members read_npz(SeekableReader& file, Device device, const LoadOptions& options) {
  Archive archive;
  archive.open(file);
  const std::vector<Listed> listed = list_members(archive);
  require_arrays(archive, listed);
  std::vector<std::string_view> names;
  std::set<std::string_view> seen;
  for (const Listed& member : listed) {
    names.push_back(member.name());
    if (!seen.insert(member.name()).second)
      fail<ValueError>("two arrays are named {}", quote(member.name()));
  }
  Members members;
  for (const size_t i : select_members(names, options)) {
    members.emplace_back(names[i], naming(quote(listed[i].file_name),
                                          [&] { return read_member(archive, listed[i], device); }));
  }
  return members;
}

void write_npz(ByteSink write, const TensorDict& arrays, bool compress, const Metadata& labels) {
  Archive archive;
  // miniz writes each member's sizes after its data and never seeks back, so the callback can
  // ignore the offset.
  archive.zip.m_pIO_opaque = &write;
  archive.zip.m_pWrite = [](void* sink, mz_uint64 /*offset*/, const void* bytes, size_t count) {
    (*static_cast<ByteSink*>(sink))({static_cast<const char*>(bytes), count});
    return count;
  };
  // Omit zip64 for an empty archive. NumPy recognises one by its end-of-central-directory record,
  // which the zip64 records would precede.
  const mz_uint flags = arrays.empty() ? 0 : static_cast<mz_uint>(MZ_ZIP_FLAG_WRITE_ZIP64);
  archive.require(mz_zip_writer_init_v2(&archive.zip, 0, flags) != 0,
                  "the archive cannot be started");
  for (const auto& [name, x] : arrays) {
    if (name.starts_with('/') || name.find('\0') != std::string::npos || is_clutter(name + ".npy"))
      fail<ValueError>("a zip archive cannot hold the name {}", quote(name));
    const std::string preamble = naming(quote(name), [&] { return npy_preamble(x); });
    add_member(archive, name, preamble, HostBytes(x).view(), compress);
  }
  for (const auto& [name, text] : labels)
    add_member(archive, name, npy_of_bytes(text), {}, compress);
  archive.require(mz_zip_writer_finalize_archive(&archive.zip) != 0,
                  "the archive cannot be finished");
}

}  // namespace numweft::io
