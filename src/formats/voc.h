// Pascal VOC's annotation files.
#pragma once

#include <vector>

#include "core/file.h"
#include "core/instance.h"

namespace twinrun {

// VOC's 20 classes, without the background.
const std::vector<std::string>& voc_classes();

struct VocFile {
  std::array<int64_t, 2> size{};  // The picture's height and width. Zero where the file does not state them.
  std::vector<Instance> objects;
};

// An instance's category is the index of its name in `classes`. Coordinates count from 0, although in the file they
// count from 1.
VocFile read_voc(const fs::path& path, const std::vector<std::string>& classes);

}  // namespace twinrun
