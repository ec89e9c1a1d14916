// Reads COCO's annotation files and results files.
#pragma once

#include <string>

#include "core/file.h"
#include "core/instance.h"

namespace twinrun {

struct CocoImage {
  int64_t id = 0;
  std::string file_name;
  uint32_t height = 0;
  uint32_t width = 0;
};

struct CocoCategory {
  int64_t id = 0;
  std::string name;
  std::string parent;  // Its supercategory.
};

using Polygons = std::vector<std::vector<double>>;

struct CocoFile {
  bool is_list = false;  // Whether the file is a bare list of results.
  std::vector<CocoImage> images;
  std::vector<CocoCategory> categories;
  // The instances keep the file's own ids. The score is NaN if the file gives none. The area is read from an annotation
  // file, and computed for a results file.
  std::vector<Instance> instances;
  // Polygons, each with the index of its instance.
  std::vector<std::pair<size_t, Polygons>> outlines;  // They become masks once the picture's size is known.
  bool has_id_zero = false;
  size_t without_mask = 0;  // If masks were asked for: the instances that have no segmentation, or an empty one.

  // The ids that are strings. The one at index i is represented by the number INT64_MIN + i.
  std::vector<std::string> text_ids;
  bool is_text(int64_t id) const { return id < INT64_MIN + static_cast<int64_t>(text_ids.size()); }
  std::string id_text(int64_t id) const {
    return is_text(id) ? text_ids[static_cast<size_t>(id - INT64_MIN)] : std::to_string(id);
  }
};

// With `masks`, every instance gets a mask or an outline. One without a segmentation gets the outline of its box.
CocoFile read_coco(const fs::path& path, bool masks);

}  // namespace twinrun
