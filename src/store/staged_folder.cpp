#include "store/staged_folder.h"

#include "core/fail.h"

namespace twinrun {
namespace {

fs::path checked_target(const fs::path& given, const std::string& marker, std::string_view flag) {
  if (given.empty()) fail_input("{} names no folder", flag);
  fs::path target = resolved(given);
  if (!target.has_filename()) target = target.parent_path();
  if (fs::exists(target) && (!fs::is_directory(target) || (!fs::is_empty(target) && !fs::exists(target / marker)))) {
    fail_input("{} {} is in use, and would be overwritten. Name a new or empty folder", flag, given.string());
  }
  fs::create_directories(target.parent_path());
  return target;
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target, const std::string& marker, std::string_view flag)
    : target_(checked_target(target, marker, flag)), scratch_(target_.parent_path()) {
  fs::create_directory(path());
}

void StagedFolder::publish(const std::function<bool(const std::string& name)>& is_ours) {
  if (fs::exists(target_)) {
    for (const auto& entry : fs::directory_iterator(target_)) {
      const fs::path name = entry.path().filename();
      if (!is_ours(name))
        fs::copy(entry.path(), path() / name, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
    }
    fs::rename(target_, scratch_.path() / "old");
  }
  fs::rename(path(), target_);
}

}  // namespace twinrun
