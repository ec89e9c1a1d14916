// Files and descriptors. Failures are thrown as Error, with the path and the system's reason.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace twinrun {

namespace fs = std::filesystem;

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }
  void close();

 private:
  int fd_ = -1;
};

// A regular file that is open for reading at any offset, from any thread.
class InputFile {
 public:
  // Throws on a Git LFS pointer, which no parser can use, unless `any_content` is set.
  explicit InputFile(fs::path path, bool any_content = false);

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  int fd() const { return fd_.get(); }
  // Throws unless the file holds `count` bytes at `offset`. Call it before allocating a size that a header states.
  void require(uint64_t offset, uint64_t count) const;
  void read(uint64_t offset, void* out, size_t count) const;
  std::string read(uint64_t offset, size_t count) const;

 private:
  fs::path path_;
  Descriptor fd_;
  uint64_t size_ = 0;
};

// Writes to a descriptor that the caller owns. The path is only for error messages.
class OutputFile {
 public:
  OutputFile(int fd, fs::path path) : fd_(fd), path_(std::move(path)) {}
  void write(const void* data, size_t count);
  void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }
  void copy_from(const InputFile& source, uint64_t offset, uint64_t count);

 private:
  int fd_;
  fs::path path_;
};

std::string read_file(const fs::path& path);
// The file appears whole or not at all.
void write_file(const fs::path& path, const std::function<void(OutputFile&)>& fill);
void write_file(const fs::path& path, std::string_view bytes);
// Throws with the reason in errno.
[[noreturn]] void fail_write(const fs::path& path);
// A search takes a variant that cannot be run for one that does not help. So a job that makes searches calls this at
// its end, and gets the failure if a write found the disk full at any time since `start`.
void check_disk_held(std::chrono::steady_clock::time_point start);
// Throws if write_file would be unable to create the file. Call it before long work whose result goes there.
void check_writable(const fs::path& path);
// Returns the file's text if it is a Git LFS pointer, and nullopt otherwise.
std::optional<std::string> lfs_pointer(const fs::path& path);
// Locks a folder, or a file that it opens or creates for appending. Returns nullopt if another process holds the lock.
std::optional<Descriptor> try_lock(const fs::path& path);
// The absolute path, with symbolic links followed as far as the path exists.
fs::path resolved(const fs::path& path);
// A string of the file's size and ctime, which changes whenever the file does.
std::string stamp_of(const fs::path& path);
// The extension in lower case, with its dot.
std::string extension_of(const fs::path& path);
// The text for the present errno.
std::string system_reason();

}  // namespace twinrun
