// Atomic replacement of a file: a reader sees either the old file or the new one, even if the
// writer is killed.

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/xattr.h>

#include <cerrno>
#include <filesystem>

#include "base/errors.h"
#include "base/files.h"

namespace numweft {
namespace {

namespace fs = std::filesystem;

void write_all(const NamedPath& path, int descriptor, FunctionRef<void(ByteSink)> produce) {
  int error = 0;
  produce([&](std::string_view piece) {
    while (error == 0 && !piece.empty()) {
      const ssize_t written = ::write(descriptor, piece.data(), piece.size());
      if (written >= 0) piece.remove_prefix(static_cast<size_t>(written));
      if (written < 0 && errno != EINTR) error = errno;
    }
  });
  if (error != 0) path.fail_with(error);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// Whether `path` is a link like /proc/self/fd/1, which refers to an open file and not to a name.
bool is_descriptor_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) &&
         fs::canonical(folder_of(path), ignored).native().starts_with("/proc/");
}

/// Where a chain of links ends, whether or not a file is there.
fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks && !is_descriptor_link(path); ++i) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

/// Opens a pipe, a device or a descriptor's link for writing directly. Renaming over one would
/// replace it with a regular file.
Descriptor open_in_place(const fs::path& target, const struct stat& status) {
  // Standard output and standard error are duplicated. Reopening a file that they are redirected to
  // would truncate it and lose the position.
  std::error_code ignored;
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    if ((S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)) &&
        target.filename() == std::to_string(output) &&
        fs::equivalent(folder_of(target), "/proc/self/fd", ignored))
      return Descriptor(::fcntl(output, F_DUPFD_CLOEXEC, 0));
  }
  return Descriptor(::open(target.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
}

bool has_name(const Descriptor& file, const fs::path& name) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(name.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// The new file, until it takes the target's name. It has no name at all while it is written, so
/// a killed process leaves nothing. Where the file system lacks O_TMPFILE, as NFS does, and for the
/// instant before the rename, it has a hidden name and a lock. The next save of that target from
/// the same host removes such a file if nobody holds its lock.
class TemporaryFile {
 public:
  TemporaryFile(const NamedPath& path, fs::path target, mode_t permissions)
      : path_(path), target_(std::move(target)) {
    // Only a link in /proc can give a name to a file that has none.
    if (::access("/proc/self/fd", F_OK) == 0) {
      file_ = Descriptor(
          ::open(folder_of(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, permissions));
    }
    if (file_.is_open()) return;
    take_hidden_name([&](const fs::path& name) {
      const int created = ::open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
      if (created < 0) return errno;
      file_ = Descriptor(created);
      // Between the open and the lock, another save may have mistaken this file for an abandoned
      // one and removed it.
      const bool is_taken = ::flock(created, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      return is_taken || !has_name(file_, name) ? EEXIST : 0;
    });
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    if (!name_.empty()) ::unlink(name_.c_str());
  }

  int descriptor() const { return file_.get(); }

  /// Takes the old file's permissions and owner. False if this user may not give that owner.
  bool inherit(const struct stat& old) const {
    struct stat own{};
    path_.require(::fstat(descriptor(), &own) == 0);
    if ((own.st_uid != old.st_uid || own.st_gid != old.st_gid) &&
        ::fchown(descriptor(), old.st_uid, old.st_gid) != 0)
      return false;
    // With an access control list, the group's bits alone would grant more than the old file did.
    constexpr const char* kAccessList = "system.posix_acl_access";
    std::string list(XATTR_SIZE_MAX, '\0');
    const ssize_t length = ::getxattr(target_.c_str(), kAccessList, list.data(), list.size());
    if (length <= 0) {
      ::fremovexattr(descriptor(), kAccessList);
    } else if (::fsetxattr(descriptor(), kAccessList, list.data(), length, 0) != 0) {
      return false;
    }
    ::fchmod(descriptor(), old.st_mode & 0777);
    return true;
  }

  void rename_to_target() {
    if (name_.empty()) {
      ::flock(descriptor(), LOCK_EX | LOCK_NB);
      const std::string link = fmt::format("/proc/self/fd/{}", descriptor());
      take_hidden_name([&](const fs::path& name) {
        const int result =
            ::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW);
        return result == 0 ? 0 : errno;
      });
    }
    path_.require(::rename(name_.c_str(), target_.c_str()) == 0);
    name_.clear();
  }

  /// Overwrites the old file in place. This is not atomic, but it is the only way to keep an owner
  /// that this user may not assign.
  void copy_over_target() const {
    const Descriptor old(::open(target_.c_str(), O_WRONLY | O_CLOEXEC));
    path_.require(old.is_open());
    const off_t size = ::lseek(descriptor(), 0, SEEK_END);
    // Reserve the space first, so that a full disk is reported before the old contents are touched.
    path_.require(size == 0 || ::fallocate(old.get(), FALLOC_FL_KEEP_SIZE, 0, size) == 0 ||
                  errno == EOPNOTSUPP);
    for (off_t done = 0; done < size;) {
      const ssize_t copied = ::sendfile(old.get(), descriptor(), &done, size - done);
      if (copied == 0) path_.fail_with(EIO);
      path_.require(copied > 0 || errno == EINTR);
    }
    path_.require(::ftruncate(old.get(), size) == 0 && ::fsync(old.get()) == 0);
  }

 private:
  /// Tries hidden names until `create`, which returns 0 or an errno, succeeds with one. Concurrent
  /// saves of one target thus get different names.
  void take_hidden_name(FunctionRef<int(const fs::path&)> create) {
    // File locks may not be visible to other hosts, so the name depends on the host's name.
    utsname host{};
    ::uname(&host);
    const size_t key =
        std::hash<std::string>()(fmt::format("{}/{}", host.nodename, target_.filename().native()));
    for (int number = 0;; ++number) {
      const fs::path name = folder_of(target_) / fmt::format(".numweft-{:x}-{}.tmp", key, number);
      remove_if_abandoned(name);
      const int error = create(name);
      if (error == EEXIST) continue;
      if (error != 0) path_.fail_with(error);
      name_ = name;
      return;
    }
  }

  static void remove_if_abandoned(const fs::path& name) {
    const Descriptor file(::open(name.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file.is_open() && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && has_name(file, name))
      ::unlink(name.c_str());
  }

  const NamedPath& path_;
  fs::path target_;
  Descriptor file_;
  /// The draft's hidden name, or empty while it has none.
  fs::path name_;
};

}  // namespace

void replace_file(std::string_view operation, const std::string& path,
                  std::initializer_list<std::string_view> pieces, Durability durability) {
  replace_file(
      operation, path,
      [&](ByteSink write) {
        for (const std::string_view piece : pieces) write(piece);
      },
      durability);
}

void replace_file(std::string_view operation, const std::string& path,
                  FunctionRef<void(ByteSink)> produce, Durability durability) {
  const NamedPath named(operation, path);
  struct stat old{};
  const bool exists = ::stat(named.c_str(), &old) == 0;
  named.require(exists || errno == ENOENT);
  const fs::path target = follow_links(path);
  if (exists && (!S_ISREG(old.st_mode) || is_descriptor_link(target))) {
    const Descriptor file = open_in_place(target, old);
    named.require(file.is_open());
    return write_all(named, file.get(), produce);
  }
  // A rename checks only the folder's permissions, so it would replace a read-only file.
  named.require(!exists || ::access(named.c_str(), W_OK) == 0);

  TemporaryFile draft(named, target, exists ? 0600 : 0666);
  write_all(named, draft.descriptor(), produce);
  if (exists && !draft.inherit(old)) return draft.copy_over_target();
  if (durability == Durability::kSynced) named.require(::fsync(draft.descriptor()) == 0);
  draft.rename_to_target();
}

}  // namespace numweft
