// Pascal VOC's annotation files.
#pragma once

#include <vector>

#include "core/file.h"
#include "core/instance.h"

namespace twinrun {

// VOC's 20 classes, without the background.
const std::vector<std::string>& voc_classes();

// An instance's category is the index of its name in `classes`. Coordinates count from 0, although in the file they
// count from 1.
std::vector<Instance> read_voc(const fs::path& path, const std::vector<std::string>& classes);

}  // namespace twinrun
