// Reads folders of KITTI label files.
#pragma once

#include "core/box.h"
#include "core/file.h"

namespace twinrun {

// Returns the stems of a folder's label files. If the folder has a subfolder data/, as the devkit's results do, that is
// read instead.
std::vector<std::string> kitti_frames(const fs::path& folder);
// The names in a list such as ImageSets/val.txt.
std::vector<std::string> read_split(const fs::path& path);

// Returns one list for each frame. Detections must have scores. A missing file means no detections, but is an error for
// labels.
std::vector<BoxList> read_kitti(const fs::path& folder, const std::vector<std::string>& frames, bool are_detections);

}  // namespace twinrun
