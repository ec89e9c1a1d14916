// The folder of fetched files, which several processes share. docs/models.md has its layout.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/file.h"

namespace twinrun::store {

// The lengths of hashes in hexadecimal. Git names commits and blobs by SHA-1.
inline constexpr size_t sha256_digits = 64;
inline constexpr size_t sha1_digits = 40;

// A file or a folder whose content was just verified. A cached item is not pruned while its lease is held.
struct Stored {
  fs::path path;
  std::string sha256;
  std::shared_ptr<const Descriptor> lease;
};

// Metadata kept beside the files, such as where an item came from or which version a URL last gave.
using Note = std::map<std::string, std::string>;

// The cache's folder: `asked` if given, else $TWINRUN_CACHE, else twinrun/ in $XDG_CACHE_HOME or ~/.cache.
fs::path cache_root(const fs::path& asked);

// The SHA-256 of a file. For a folder, it is the SHA-256 of a list of its files' names and hashes.
std::string digest_of(const fs::path& path);

// Stores files and folders under names that start with a hash. File locks let several processes use it at once.
class Cache {
 public:
  explicit Cache(const fs::path& asked) : folder_(cache_root(asked) / "files-v1") {}

  fs::path items() const { return folder_ / "items"; }
  fs::path partials() const { return folder_ / "partial"; }

  // Returns nullopt if the item is absent or damaged.
  std::optional<Stored> find(const std::string& name) const;
  // Moves in a file or a folder from partials().
  Stored add(const fs::path& partial, const std::string& name, const std::string& sha256,
             const std::string& source) const;
  // Returns the cached folder of that name. If it is absent or damaged, `fill` is called to create its content.
  Stored folder(const std::string& name, const std::string& source,
                const std::function<void(const fs::path&)>& fill) const;
  void remove(const std::string& name) const;
  // Whether an item still has the content that it came with.
  bool is_whole(const std::string& name) const;

  // An item's note has the keys `source` and `sha256`. Its file's modification time is that of the item's last use.
  fs::path note_file(const std::string& name) const { return folder_ / "notes" / (name + ".json"); }
  Note read_note(const std::string& name) const;
  void write_note(const std::string& name, const Note& note) const;

  // Waits for the exclusive lock on partials() / name.
  Descriptor claim(const std::string& name) const;
  // These lock a partial download or an item for removal. They return nullopt if it is in use.
  std::optional<Descriptor> try_claim(const std::string& name) const;
  std::optional<Descriptor> try_evict(const std::string& name) const;

 private:
  std::optional<Descriptor> lock(const std::string& name, int how) const;
  std::shared_ptr<const Descriptor> lease(const std::string& name) const;

  fs::path folder_;
};

}  // namespace twinrun::store
