#include "store/cache.h"

#include <cerrno>
#include <set>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

#include "core/environment.h"
#include "core/fail.h"
#include "core/json.h"
#include "formats/digest.h"

namespace twinrun::store {

fs::path cache_root(const fs::path& asked) {
  if (!asked.empty()) return fs::absolute(asked);
  if (const auto own = from_environment("TWINRUN_CACHE")) return fs::absolute(*own);
  if (const auto shared = from_environment("XDG_CACHE_HOME")) return fs::absolute(*shared) / "twinrun";
  const auto home = from_environment("HOME");
  if (!home) fail_input("there is no folder for the cache, as HOME is not set. Name one with --cache-dir");
  return fs::path(*home) / ".cache" / "twinrun";
}

std::string digest_of(const fs::path& path) {
  if (!fs::is_directory(path)) return sha256(path);
  std::set<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (!entry.is_directory()) files.insert(entry.path());
  }
  std::string listing;
  for (const fs::path& file : files)
    listing += fmt::format("{} {}\n", sha256(file), file.lexically_relative(path).string());
  return sha256_of_text(listing);
}

// Lock files are never removed. If one were replaced while a process waited on it, two processes could hold the lock.
std::optional<Descriptor> Cache::lock(const std::string& name, int how) const {
  std::error_code read_only;
  for (const char* part : {"items", "partial", "notes", "locks"}) fs::create_directories(folder_ / part, read_only);
  // A read-only cache is used without locks, which is safe because nothing in it can be pruned.
  Descriptor file(open((folder_ / "locks" / name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  while (file.is_open() && flock(file.get(), how) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    if (errno != EINTR)
      fail_input("cannot lock a file in {}: {}. Name another folder with --cache-dir", folder_.string(),
                 system_reason());
  }
  return file;
}

Descriptor Cache::claim(const std::string& name) const { return *lock(name + ".make", LOCK_EX); }
std::optional<Descriptor> Cache::try_claim(const std::string& name) const {
  return lock(name + ".make", LOCK_EX | LOCK_NB);
}
std::optional<Descriptor> Cache::try_evict(const std::string& name) const {
  return lock(name + ".use", LOCK_EX | LOCK_NB);
}

std::shared_ptr<const Descriptor> Cache::lease(const std::string& name) const {
  return std::make_shared<Descriptor>(*lock(name + ".use", LOCK_SH));
}

Note Cache::read_note(const std::string& name) const {
  Note note;
  const Json json = fs::exists(note_file(name)) ? Json::parse(read_file(note_file(name)), nullptr, false) : Json();
  for (auto entry = json.begin(); json.is_object() && entry != json.end(); ++entry) {
    if (entry->is_string()) note[entry.key()] = *entry;
  }
  return note;
}

void Cache::write_note(const std::string& name, const Note& note) const {
  if (read_note(name) == note) return;
  fs::create_directories(note_file(name).parent_path());
  write_file(note_file(name), dump_json(Json(note)) + "\n");
}

bool Cache::is_whole(const std::string& name) const {
  const fs::path path = items() / name;
  try {
    return digest_of(path) == (fs::is_directory(path) ? read_note(name)["sha256"] : name.substr(0, sha256_digits));
  } catch (const Error&) {
    return false;
  }
}

std::optional<Stored> Cache::find(const std::string& name) const {
  const auto held = lease(name);
  if (!is_whole(name)) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(note_file(name), fs::file_time_type::clock::now(), read_only);
  return Stored{items() / name, name.substr(0, sha256_digits), held};
}

Stored Cache::add(const fs::path& partial, const std::string& name, const std::string& sha256,
                  const std::string& source) const {
  const auto held = lease(name);
  write_note(name, {{"source", source}, {"sha256", sha256}});
  if (fs::is_directory(partial)) fs::remove_all(items() / name);
  fs::rename(partial, items() / name);
  return {items() / name, name.substr(0, sha256_digits), held};
}

Stored Cache::folder(const std::string& name, const std::string& source,
                     const std::function<void(const fs::path&)>& fill) const {
  const Descriptor claimed = claim(name);
  if (auto found = find(name)) return *found;
  const fs::path partial = partials() / name;
  fs::remove_all(partial);
  fs::create_directories(partial);
  try {
    fill(partial);
    return add(partial, name, digest_of(partial), source);
  } catch (...) {
    fs::remove_all(partial);
    throw;
  }
}

void Cache::remove(const std::string& name) const {
  fs::remove_all(items() / name);
  fs::remove(note_file(name));
}

}  // namespace twinrun::store
