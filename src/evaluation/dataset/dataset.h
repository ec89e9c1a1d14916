// The samples of a dataset and their labels. Pictures, videos and point clouds are only listed here, and are read
// later.
#pragma once

#include "core/box.h"
#include "core/instance.h"
#include "evaluation/config/recipe.h"
#include "formats/array_file.h"

namespace twinrun {

// One sample of a dataset.
struct Item {
  std::string name;             // Its path under the data's folder, or its row in the arrays.
  std::vector<int64_t> labels;  // Classes.
  // A folder of frames has either a first frame and a count to sample from, or the exact list of frames.
  int64_t first_frame = 0;
  int64_t frame_count = 0;
  std::vector<int64_t> frames;
  std::array<int64_t, 2> size{};   // The height and the width that its box labels state. Zero if they state none.
  std::vector<std::string> texts;  // A text, or a pair of them.
  std::string label_text;          // A text's label as it is written, or a recording's transcript.
  fs::path sound;
};

struct Category {
  std::string id;
  std::string name;
};

struct Dataset {
  Task task = Task::classification;
  std::vector<Item> items;
  std::vector<ArrayFile> arrays;  // If there are any, item i is their row i.
  bool has_labels = false;
  std::vector<Category> classes;  // May be empty for classification and segmentation.
  std::vector<Instance> objects;  // For detection. An object's `image` is the index of its item.
  bool is_voc = false;
  bool has_parent_class = false;  // The first class is only the parent of the others, and a model may not count it.
  std::vector<BoxList> kitti;     // For lidar, the labels of each item.
  std::vector<std::string> notes;
};

Dataset open_dataset(const Recipe& recipe);

// Lists the files that the split names. Without a split it lists those that have labels of these kinds, and without
// labels all of them.
void list_files(const Recipe& recipe, const std::vector<std::string>& label_kinds, Dataset& dataset);
void name_classes(Dataset& dataset, const std::vector<std::string>& names, int64_t first_id);

// A sample's name without folders and extension, after which its label and calibration files are named.
std::string stem_of(const Item& item);

}  // namespace twinrun
