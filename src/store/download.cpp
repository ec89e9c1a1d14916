#include "store/download.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "formats/digest.h"

namespace twinrun::store {
namespace {

constexpr int most_bad_copies = 3;

bool has_known_content(const Remote& remote) { return !remote.sha256.empty() || !remote.git_sha1.empty(); }

bool is_right(const Remote& remote, const fs::path& file, const std::string& hash) {
  return (remote.sha256.empty() || hash == remote.sha256) &&
         (remote.git_sha1.empty() || git_sha1(file) == remote.git_sha1);
}

// The strong ETag, which identifies the file's version. A weak ETag or a date may stay the same when the file changes.
std::string version_in(const Response& response) {
  return response.header("etag").starts_with("W/") ? "" : response.header("etag");
}

// A download in progress. Its bytes stay on disk, so the next attempt or the next process can resume it.
class PartialDownload {
 public:
  PartialDownload(const Remote& remote, const Network& network, const std::string& name)
      : remote_(remote), network_(network), name_(name), path_(network.cache.partials() / name) {
    // A file left by an interrupted import_copy() may be a hard link to another program's file, and must not be
    // changed.
    if (fs::exists(path_) && fs::hard_link_count(path_) > 1) fs::remove(path_);
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!file_.is_open())
      fail_input("cannot write {}: {}. Name another folder with --cache-dir", path_.string(), system_reason());
    size_ = fs::file_size(path_);
    version_ = network.cache.read_note(name)["partial_version"];
  }

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void clear() {
    if (ftruncate(file_.get(), 0) != 0) fail_write(path_);
    size_ = 0;
  }

  // `cached_version` is the ETag of a complete copy in the cache. The server answers 304 if that copy is current.
  Response attempt(const std::string& cached_version) {
    if (!has_known_content(remote_) && version_.empty()) clear();
    Request request = remote_.request();
    if (size_ > 0) request.headers.push_back(fmt::format("Range: bytes={}-", size_));
    if (size_ > 0 && !has_known_content(remote_)) request.headers.push_back("If-Range: " + version_);
    if (!cached_version.empty()) request.headers.push_back("If-None-Match: " + cached_version);
    bool has_begun = false;
    Response response = send(request, network_.stall_s, [&](const Response& head, std::string_view part) {
      const std::string problem = std::exchange(has_begun, true) ? "" : begin(head);
      return problem.empty() ? append(part) : problem;
    });
    if (response.is_success() && !has_begun) response.problem = begin(response);
    if (response.status == 416 && size_ > 0) {
      clear();
      response.problem = "the server refused to go on from where the download stopped";
    }
    if (response.is_success() && size_ < total_)
      response.problem = fmt::format("only {} of {} bytes came", size_, total_);
    return response;
  }

 private:
  std::string begin(const Response& head) {
    const std::string range = head.header("content-range");
    const bool is_same_file = has_known_content(remote_) || size_ == 0 || version_in(head) == version_;
    if (head.status == 206 && (!range.starts_with(fmt::format("bytes {}-", size_)) || !is_same_file)) {
      clear();
      return "the server sent another part than the one that was asked for";
    }
    if (head.status != 206) clear();
    const auto stated =
        parse_integer(head.status == 206 ? range.substr(range.find('/') + 1) : head.header("content-length"));
    total_ = remote_.size.value_or(static_cast<uint64_t>(std::max<int64_t>(stated.value_or(0), 0)));
    version_ = version_in(head);
    Note note = network_.cache.read_note(name_);
    note["partial_version"] = version_;
    network_.cache.write_note(name_, note);
    return "";
  }

  std::string append(std::string_view part) {
    if (remote_.size && size_ + part.size() > *remote_.size) {
      clear();
      return fmt::format("more came than its {} bytes", *remote_.size);
    }
    OutputFile(file_.get(), path_).write(part);
    const bool passes_a_megabyte = size_ >> 20 != (size_ + part.size()) >> 20;
    size_ += part.size();
    if (network_.progress && passes_a_megabyte)
      network_.progress(fmt::format("Fetching {}, MB", fs::path(remote_.shown).filename().string()), size_ >> 20,
                        total_ >> 20);
    return "";
  }

  const Remote& remote_;
  const Network& network_;
  std::string name_;
  fs::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  uint64_t total_ = 0;
  std::string version_;
};

std::optional<Stored> import_copy(const Remote& remote, const Cache& cache, const std::string& name) {
  for (const fs::path& copy : remote.copies) {
    if (!has_known_content(remote) || !fs::is_regular_file(copy)) continue;
    const std::string hash = sha256(copy);
    if (!is_right(remote, copy, hash)) continue;
    const fs::path partial = cache.partials() / name;
    fs::remove(partial);
    std::error_code other_disk;
    fs::create_hard_link(fs::canonical(copy), partial, other_disk);
    if (other_disk) fs::copy_file(copy, partial);
    cache.write_note(name, {{"sha256", hash}});
    return cache.add(partial, hash + remote.extension, hash, remote.shown);
  }
  return std::nullopt;
}

Stored download(const Remote& remote, const Network& network, const std::string& name,
                const std::optional<Stored>& cached) {
  const std::string cached_version = cached ? network.cache.read_note(name)["version"] : "";
  PartialDownload partial(remote, network, name);
  const auto give_up = [&](const std::string& why) {
    if (partial.size() == 0) fs::remove(partial.path());
    fail_fetch(remote.shown, why + (cached ? ". --offline uses the copy in the cache" : ""));
  };
  for (int copies = 1;; ++copies) {
    const Response response =
        with_retries([&] { return partial.attempt(cached_version); }, [&] { return partial.size(); });
    if (response.status == 304 && !cached_version.empty()) {
      fs::remove(partial.path());
      return *cached;
    }
    if (!response.is_success()) give_up(response.outcome() + (response.status / 100 == 4 ? remote.hint : ""));
    const std::string hash = sha256(partial.path());
    if (!response.has_marked_end && !has_known_content(remote)) {
      partial.clear();
      give_up("the server states no length, so the file may be cut short. Give its hash, as in URL#sha256=HEX");
    }
    if (is_right(remote, partial.path(), hash)) {
      network.cache.write_note(name, {{"sha256", hash}, {"version", version_in(response)}});
      return network.cache.add(partial.path(), hash + remote.extension, hash, remote.shown);
    }
    partial.clear();
    if (copies == most_bad_copies)
      give_up(
          fmt::format("{} times other bytes came than were expected: the SHA-256 is {}{}. The file has changed, or "
                      "something on the way damages it",
                      copies, hash, remote.sha256.empty() ? "" : ", not " + remote.sha256));
  }
}

}  // namespace

void fail_fetch(const std::string& shown, const std::string& why) {
  throw Error({.kind = ErrorKind::input, .message = fmt::format("cannot fetch {}: {}", shown, why), .stage = "fetch"});
}

void fail_offline(const std::string& shown) {
  fail_fetch(shown,
             "the cache has no whole copy, and this run is offline. Run twinrun cache fetch where there is a network");
}

bool is_hex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

Stored obtain(const Remote& remote, const Network& network) {
  const Cache& cache = network.cache;
  const std::string name = sha256_of_text(!remote.sha256.empty()     ? remote.sha256
                                          : !remote.git_sha1.empty() ? remote.git_sha1
                                                                     : remote.identity) +
                           "-download";
  const Descriptor claimed = cache.claim(name);
  const std::string hash = remote.sha256.empty() ? cache.read_note(name)["sha256"] : remote.sha256;
  const auto cached = is_hex(hash, sha256_digits) ? cache.find(hash + remote.extension) : std::nullopt;
  if (cached && (has_known_content(remote) || network.offline)) return *cached;
  if (auto imported = import_copy(remote, cache, name)) return *imported;
  if (network.offline) fail_offline(remote.shown);
  return download(remote, network, name, cached);
}

}  // namespace twinrun::store
