#include "data/sample_files.h"

#include <algorithm>
#include <array>
#include <set>

namespace twinrun {

bool is_video(const fs::path& path) {
  constexpr std::array kinds = {".mp4", ".avi", ".mkv", ".mov", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".flv"};
  return std::ranges::count(kinds, extension_of(path)) > 0;
}

bool is_sound(const fs::path& path) {
  constexpr std::array kinds = {".wav", ".flac", ".mp3",  ".ogg", ".oga", ".opus", ".aiff", ".aif", ".au",
                                ".caf", ".w64",  ".rf64", ".sph", ".m4a", ".aac",  ".wma",  ".amr"};
  return std::ranges::count(kinds, extension_of(path)) > 0;
}

std::optional<std::string> SampleFiles::exactly(std::string name) const {
  std::error_code ignored;
  if (name.empty()) return std::nullopt;
  if (fs::exists(folder_ / name, ignored)) return name;
  std::ranges::replace(name, '\\', '/');
  return fs::exists(folder_ / name, ignored) ? std::optional(name) : std::nullopt;
}

std::optional<std::string> SampleFiles::find(const std::string& name) const {
  if (auto found = exactly(name)) return found;
  std::string turned = "/" + name;
  std::ranges::replace(turned, '\\', '/');
  // Other leading folders are not dropped, since train/1.jpg is not val/1.jpg.
  const std::string own = "/" + (resolved(folder_) / "").parent_path().filename().string() + "/";
  if (const size_t at = turned.rfind(own); at != std::string::npos) {
    if (auto found = exactly(turned.substr(at + own.size()))) return found;
  }
  if (!by_short_name_) {
    std::vector<std::string> others;
    by_short_name_.emplace();
    for (const fs::path path : under("", others)) {
      for (const fs::path& key : std::set{path.parent_path() / path.stem(), path.filename(), path.stem()})
        by_short_name_->emplace(key, path);
    }
  }
  const auto [first, last] = by_short_name_->equal_range(turned.substr(1));
  return std::distance(first, last) == 1 ? std::optional(first->second) : std::nullopt;
}

std::vector<std::string> SampleFiles::under(const fs::path& part, std::vector<std::string>& others) const {
  std::vector<std::string> names;
  constexpr auto options = fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator entry(folder_ / part, options), end; entry != end; ++entry) {
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      (is_sample_(entry->path()) ? names : others).push_back(entry->path().lexically_relative(folder_ / ""));
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace twinrun
