// Folders of KITTI label files.
#pragma once

#include "core/box.h"
#include "core/file.h"

namespace twinrun {

// The stems of a folder's label files. The devkit keeps results in a subfolder, data/, which is looked into.
std::vector<std::string> kitti_frames(const fs::path& folder);
// The names in a list such as ImageSets/val.txt.
std::vector<std::string> read_split(const fs::path& path);

// One list for each frame. Detections need scores, and a frame without a file has none; labels must be there.
std::vector<BoxList> read_kitti(const fs::path& folder, const std::vector<std::string>& frames, bool are_detections);

}  // namespace twinrun
