// A labelled or detected object in a picture.
#pragma once

#include <memory>

#include "core/mask.h"

namespace twinrun {

struct Instance {
  int64_t image = 0;
  int64_t category = 0;
  std::array<double, 4> box{};  // x, y, width, height.
  double area = 0;
  double score = 0;
  bool crowd = false;  // A crowd in COCO or a difficult object in VOC. Detecting one is neither right nor wrong.
  std::shared_ptr<const Mask> mask;
};

}  // namespace twinrun
