// YOLO's label files, as Darknet and Ultralytics read them.
#pragma once

#include <vector>

#include "core/file.h"
#include "core/instance.h"

namespace twinrun {

struct YoloFile {
  std::vector<Instance> objects;
  bool has_outlines = false;
};

// A row is a class and then a centre and a size, or the corners of an outline, which becomes its bounding box. All are
// shares of the picture's size, and stay so. `classes` is their number, or 0 if that is unknown.
YoloFile read_yolo(const fs::path& path, size_t classes);

}  // namespace twinrun
