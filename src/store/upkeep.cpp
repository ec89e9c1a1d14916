#include "store/upkeep.h"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "formats/digest.h"
#include "store/download.h"
#include "store/releases.h"

namespace twinrun::store {
namespace {

// Errors are ignored, because another process may remove files meanwhile.
uint64_t bytes_in(const fs::path& path) {
  std::error_code gone;
  if (!fs::is_directory(path, gone)) {
    const uint64_t size = fs::file_size(path, gone);
    return gone ? 0 : size;
  }
  uint64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(path, gone))
    bytes += entry.is_symlink(gone) ? 0 : bytes_in(entry.path());
  return bytes;
}

double days_since_change(const fs::path& path) {
  std::error_code gone;
  const auto changed = fs::last_write_time(path, gone);
  return gone ? 0 : std::chrono::duration<double>(fs::file_time_type::clock::now() - changed).count() / 86400;
}

// A compiled model's file starts with the SHA-256 of the rest of it.
bool is_whole_compiled(const fs::path& path) {
  constexpr size_t hash_bytes = 32;
  const std::string bytes = read_file(path);
  if (bytes.size() < hash_bytes) return false;
  const std::span stated(reinterpret_cast<const unsigned char*>(bytes.data()), hash_bytes);
  return fmt::format("{:02x}", fmt::join(stated, "")) == sha256_of_text(std::string_view(bytes).substr(hash_bytes));
}

}  // namespace

fs::path runs_folder(const fs::path& root) { return root / "runs-v1"; }

std::vector<CacheItem> list_items(const fs::path& root) {
  const Cache cache(root);
  std::vector<CacheItem> items;
  for (const auto& [kind, folder] : {std::pair<std::string, fs::path>{"file", cache.items()},
                                     {"partial", cache.partials()},
                                     {"compiled", root / "compiled-v1"},
                                     {"run", runs_folder(root)},
                                     {"sent", root / "remote-v1"}}) {
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(folder, absent)) {
      const std::string name = entry.path().filename();
      const bool is_work = kind == "sent" && name.starts_with(".work-");
      if (!is_work && !is_hex(name.substr(0, sha256_digits), sha256_digits)) continue;
      CacheItem& item = items.emplace_back(is_work ? "work" : kind, entry.path());
      item.bytes = bytes_in(entry.path());
      item.unused_days = days_since_change(kind == "file"  ? cache.note_file(name)
                                           : kind == "run" ? entry.path() / journal_name
                                                           : entry.path());
      if (kind != "file") continue;
      item.source = cache.read_note(name)["source"];
      item.sha256 = name.substr(0, sha256_digits);
      if (entry.is_directory(absent)) item.kind = item.source.starts_with(release_source) ? "release" : "folder";
    }
  }
  std::ranges::sort(items, std::greater(), &CacheItem::unused_days);
  return items;
}

bool is_damaged(const fs::path& root, const CacheItem& item) {
  if (item.kind == "compiled") return !is_whole_compiled(item.path);
  return !item.sha256.empty() && !Cache(root).is_whole(fs::path(item.path).filename());
}

bool remove_item(const fs::path& root, const CacheItem& item) {
  const Cache cache(root);
  const fs::path path = item.path;
  if (!fs::exists(path)) return true;  // A worker that has just ended removes its own folder.
  const auto held = item.kind == "compiled"  ? std::optional(Descriptor())
                    : item.kind == "run"     ? try_lock(path / journal_name)
                    : item.kind == "work"    ? try_lock(path / "lock")
                    : item.kind == "sent"    ? try_lock(path)
                    : item.kind == "partial" ? cache.try_claim(path.filename())
                                             : cache.try_evict(path.filename());
  if (!held) return false;
  if (item.sha256.empty()) {
    fs::remove_all(path);
  } else {
    cache.remove(path.filename());
  }
  return true;
}

}  // namespace twinrun::store
