// Finds the picture, the video or the recording that a name in a file of labels means.
#pragma once

#include <map>
#include <optional>

#include "core/file.h"

namespace twinrun {

// Whether the extension is that of a video.
bool is_video(const fs::path& path);

// Whether it is that of sound, even in a format that cannot be read: such a file is reported, and not overlooked.
bool is_sound(const fs::path& path);

// The samples in a folder. All results are paths under that folder.
class SampleFiles {
 public:
  using Kind = bool (*)(const fs::path&);
  SampleFiles(fs::path folder, Kind is_sample) : folder_(std::move(folder)), is_sample_(is_sample) {}

  // A file or a folder of just that path, with Windows' backslashes turned where that finds it.
  std::optional<std::string> exactly(std::string name) const;
  // Also a file whose extension or whose folders the name leaves out, if only one fits, and one whose path the name
  // gives from further up.
  std::optional<std::string> find(const std::string& name) const;

  // The samples under this part of the folder, in the order of their letters. Other files go to `others`.
  std::vector<std::string> under(const fs::path& part, std::vector<std::string>& others) const;
  const fs::path& folder() const { return folder_; }

 private:
  fs::path folder_;
  Kind is_sample_;
  mutable std::optional<std::multimap<std::string, std::string>> by_short_name_;  // Made when it is first needed.
};

}  // namespace twinrun
