// Downloads one file into the cache, where it appears only once it is complete and verified.
#pragma once

#include "store/cache.h"
#include "store/http.h"

namespace twinrun::store {

// The settings that all downloads of a job share.
struct Network {
  Cache cache;
  bool offline = false;
  double stall_s = 60;
  std::function<void(std::string_view step, size_t done, size_t total)> progress;
};

// A file on a server, and how to request and verify it.
struct Remote {
  std::string shown;     // The name in messages and in the cache's list. It holds no secret.
  std::string identity;  // Identifies the file across runs. It may hold a secret, so only its hash is stored.
  std::string extension;
  // What the content must be, as far as that is known.
  std::string sha256;
  std::string git_sha1;
  std::optional<uint64_t> size;
  std::vector<fs::path> copies;      // Paths where another program may have stored the file already.
  std::function<Request()> request;  // Called before each attempt, because a signed URL expires.
  std::string hint;                  // Advice that is added to the error after a 4xx status.
};

// Returns the cached file, and downloads it if needed. A cached file whose hash is given needs no request; for any
// other, the server is asked whether it has changed.
Stored obtain(const Remote& remote, const Network& network);

[[noreturn]] void fail_fetch(const std::string& shown, const std::string& why);
[[noreturn]] void fail_offline(const std::string& shown);
bool is_hex(std::string_view text, size_t length);

}  // namespace twinrun::store
