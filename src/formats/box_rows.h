// Reads boxes from the rows of a text file or of an array. docs/boxes.md lists the formats.
#pragma once

#include "core/box.h"
#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// What each column of a row means.
struct BoxLayout {
  std::vector<std::string> columns;
  size_t required = 0;   // A row must have this many columns; the rest are optional.
  bool by_user = false;  // The user named the columns, so a header does not override them.
  bool camera_axes = false;
  bool degrees = false;
};

// `columns`, if given, replace those of the format. Throws unless they describe a box.
BoxLayout box_layout(const std::string& format, const std::vector<std::string>& columns);

// This and add_box_array add the frame `name` to the set. If there is a `frame` column, they add one frame for each of
// its values instead.
void read_box_rows(const fs::path& path, const std::string& name, const BoxLayout& layout, BoxSet& set);
// The array has the shape [boxes, columns], and rows of zeros are skipped as padding. `source` names it in errors.
void add_box_array(const Tensor& array, const std::string& source, const std::string& name, const BoxLayout& layout,
                   BoxSet& set);

// The text of a numeric class or frame, as in "2" for 2.0.
std::string label_text(double label);

}  // namespace twinrun
