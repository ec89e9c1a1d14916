#include "core/file.h"

#include <atomic>
#include <cerrno>
#include <mutex>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The last write that failed for want of room.
struct FullDisk {
  std::mutex mutex;
  std::chrono::steady_clock::time_point time;
  std::optional<Failure> failure;
};

FullDisk& full_disk() {
  static FullDisk last;
  return last;
}

// A pipe or a device is written in place: renaming over it would replace it.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  const std::string& name = path.native();
  return fs::is_other(path, ignored) || name.starts_with("/dev/std") || name.starts_with("/dev/fd/") ||
         name.starts_with("/proc/");
}

// Unlike fs::canonical, this also works when the last link points to a file that does not exist yet.
fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;  // The same limit as in Linux.
  std::error_code ignored;
  for (int hop = 0; hop < most_links && fs::is_symlink(path, ignored); ++hop)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return path;
}

bool is_lfs_pointer(const InputFile& file) {
  constexpr std::string_view start = "version https://git-lfs";
  constexpr uint64_t size_limit = 1024;  // The specification keeps a pointer below this size.
  return file.size() >= start.size() && file.size() < size_limit && file.read(0, start.size()) == start;
}

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

void fail_write(const fs::path& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  Failure failure{.message = fmt::format("cannot write {}: {}", path.string(), system_reason())};
  if (!is_full) throw Error(failure);
  std::error_code none;
  const fs::path inside = path.lexically_relative(fs::temp_directory_path(none));
  failure.message += inside.native().starts_with("twinrun-") ? ". Make room there, or set TMPDIR" : ". Make room there";
  const std::scoped_lock lock(full_disk().mutex);
  full_disk().time = std::chrono::steady_clock::now();
  full_disk().failure = failure;
  throw Error(failure);
}

void check_disk_held(std::chrono::steady_clock::time_point start) {
  const std::scoped_lock lock(full_disk().mutex);
  if (full_disk().failure && full_disk().time >= start) throw Error(*full_disk().failure);
}

std::string extension_of(const fs::path& path) { return lowercase(path.extension().string()); }

void Descriptor::close() {
  if (fd_ >= 0) ::close(std::exchange(fd_, -1));
}

InputFile::InputFile(fs::path path, bool any_content)
    : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!fd_.is_open() || fstat(fd_.get(), &status) != 0) {
    fail_input("cannot read {}: {}", path_.string(), system_reason());
  }
  if (!S_ISREG(status.st_mode)) fail_input("{} is not a regular file, and one was expected", path_.string());
  size_ = static_cast<uint64_t>(status.st_size);
  if (!any_content && is_lfs_pointer(*this))
    fail_input("{} is a Git LFS pointer, not the file itself. Run git lfs pull", path_.string());
}

void InputFile::require(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    fail_input("{} is cut short or damaged: it has {} bytes, and {} were expected at offset {}. Copy or save it again",
               path_.string(), size_, count, offset);
  }
}

void InputFile::read(uint64_t offset, void* out, size_t count) const {
  require(offset, count);
  for (size_t done = 0; done < count;) {
    const ssize_t got = pread(fd(), static_cast<char*>(out) + done, count - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) fail_input("cannot read {}: {}", path_.string(), got == 0 ? "it shrank" : system_reason());
    done += static_cast<size_t>(got);
  }
}

std::string InputFile::read(uint64_t offset, size_t count) const {
  require(offset, count);
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

void OutputFile::write(const void* data, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t put = ::write(fd_, static_cast<const char*>(data) + done, count - done);
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_write(path_);
    done += static_cast<size_t>(put);
  }
}

void OutputFile::copy_from(const InputFile& source, uint64_t offset, uint64_t count) {
  source.require(offset, count);
  const uint64_t end = offset + count;
  auto position = static_cast<off_t>(offset);
  while (static_cast<uint64_t>(position) < end) {
    if (sendfile(fd_, source.fd(), &position, end - static_cast<uint64_t>(position)) <= 0) break;
  }
  // Some file systems have no sendfile.
  constexpr uint64_t block = 1 << 20;
  for (auto at = static_cast<uint64_t>(position); at < end; at += block)
    write(source.read(at, std::min(block, end - at)));
}

std::string read_file(const fs::path& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

void write_file(const fs::path& path, const std::function<void(OutputFile&)>& fill) {
  const auto open_and_fill = [&](const fs::path& name) {
    const Descriptor fd(open(name.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd.is_open()) fail_write(path);
    OutputFile file(fd.get(), path);
    fill(file);
  };
  if (is_stream(path)) return open_and_fill(path);
  static std::atomic<int> serial;
  const fs::path target = follow_links(path);
  const fs::path partial = target.parent_path() / fmt::format(".twinrun-{}-{}", getpid(), serial++);
  // An O_TMPFILE file has no name until it is linked, so a process that is killed leaves nothing behind. Not every file
  // system supports it.
  const Descriptor nameless(open((target.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  try {
    if (nameless.is_open()) {
      OutputFile file(nameless.get(), path);
      fill(file);
      const std::string own = fmt::format("/proc/self/fd/{}", nameless.get());
      if (linkat(AT_FDCWD, own.c_str(), AT_FDCWD, target.c_str(), AT_SYMLINK_FOLLOW) == 0) return;
      unlink(partial.c_str());
      if (linkat(AT_FDCWD, own.c_str(), AT_FDCWD, partial.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_write(path);
    } else {
      open_and_fill(partial);
    }
    if (rename(partial.c_str(), target.c_str()) != 0) fail_write(path);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  write_file(path, [&](OutputFile& file) { file.write(bytes); });
}

std::optional<std::string> lfs_pointer(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return std::nullopt;
  const InputFile file(path, true);
  return is_lfs_pointer(file) ? std::optional(file.read(0, file.size())) : std::nullopt;
}

std::optional<Descriptor> try_lock(const fs::path& path) {
  const int mode = fs::is_directory(path) ? O_RDONLY : O_WRONLY | O_CREAT | O_APPEND;
  Descriptor file(open(path.c_str(), mode | O_CLOEXEC, 0666));
  if (!file.is_open()) fail_write(path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return file;
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

std::string stamp_of(const fs::path& path) {
  // Unpacking or copying a file can restore its old mtime, but nothing can restore its ctime.
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void check_writable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail_input("cannot write {}: it is a folder; name a file", path.string());
  const fs::path folder = follow_links(path).parent_path() / ".";
  if (access(is_stream(path) ? path.c_str() : folder.c_str(), W_OK) != 0) fail_write(path);
}

}  // namespace twinrun
