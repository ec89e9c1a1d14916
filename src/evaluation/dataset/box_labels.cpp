#include "evaluation/dataset/box_labels.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/sample_files.h"
#include "evaluation/dataset/coco_truth.h"
#include "formats/picture.h"
#include "formats/voc.h"
#include "formats/yolo.h"

namespace twinrun {
namespace {

// Roboflow puts a category first that stands for the whole project, and that no annotation has.
bool has_unused_parent(const CocoFile& file) {
  const auto is_child = [&](const CocoCategory& each) { return each.parent == file.categories.front().name; };
  return file.categories.size() > 1 && !file.categories.front().name.empty() &&
         std::all_of(file.categories.begin() + 1, file.categories.end(), is_child) &&
         std::ranges::count(file.instances, 0, &Instance::category) == 0;
}

void open_coco(const Recipe& recipe, Dataset& dataset) {
  if (!recipe.split.empty()) fail_input("`split` does not go with COCO's annotations, which list their own pictures");
  const CocoTruth truth(read_coco(recipe.labels, false), recipe.labels);
  const CocoFile& file = truth.file();
  const SampleFiles pictures(recipe.data, is_picture);
  std::map<std::string, int64_t> ids;
  for (const CocoImage& image : file.images) {
    const std::string name = pictures.find(image.file_name).value_or(image.file_name);
    if (const auto [first, is_new] = ids.try_emplace(name, image.id); !is_new && !name.empty())
      fail_input("{} lists {} twice, with the ids {} and {}, so its labels may be split or doubled. List it once",
                 recipe.labels.string(), name, file.id_text(first->second), file.id_text(image.id));
    dataset.items.push_back({.name = name, .size = {image.height, image.width}});
  }
  for (const CocoCategory& category : file.categories)
    dataset.classes.push_back({file.id_text(category.id), category.name});
  dataset.has_parent_class = has_unused_parent(file);
  dataset.objects = file.instances;
  dataset.notes = truth.notes();
}

void open_voc(const Recipe& recipe, Dataset& dataset) {
  list_files(recipe, {".xml"}, dataset);
  const std::vector<std::string>& names = recipe.classes.empty() ? voc_classes() : recipe.classes;
  dataset.is_voc = true;
  name_classes(dataset, names, 1);
  for (int64_t image = 0; Item& item : dataset.items) {
    const VocFile file = read_voc(recipe.labels / (stem_of(item) + ".xml"), names);
    item.size = file.size;
    for (const Instance& object : file.objects) dataset.objects.emplace_back(object).image = image;
    ++image;
  }
}

// The boxes are in shares of the picture, as if its size were 1 by 1.
void open_yolo(const Recipe& recipe, Dataset& dataset) {
  // As in Ultralytics, a picture without a file shows no object.
  Recipe of_all_pictures = recipe;
  of_all_pictures.labels.clear();
  list_files(of_all_pictures, {}, dataset);
  std::vector<std::string> names = recipe.classes;
  if (const fs::path list = recipe.labels / "classes.txt"; names.empty() && fs::exists(list)) {
    for (const Line& line : read_lines(list)) names.push_back(line.text);
  }
  size_t without = 0;
  bool has_outlines = false;
  for (int64_t image = 0; Item& item : dataset.items) {
    const fs::path file = recipe.labels / (stem_of(item) + ".txt");
    item.size = {1, 1};
    without += fs::exists(file) ? 0 : 1;
    const YoloFile labels = fs::exists(file) ? read_yolo(file, names.size()) : YoloFile();
    has_outlines = has_outlines || labels.has_outlines;
    for (const Instance& object : labels.objects) dataset.objects.emplace_back(object).image = image;
    ++image;
  }
  if (dataset.objects.empty())
    fail_input("{} has no label of a picture in {}. Each picture's are in a .txt file of the picture's name",
               recipe.labels.string(), recipe.data.string());
  if (without > 0)
    dataset.notes.push_back(fmt::format("{} of {} have no file in {}, and count as showing no object.", without,
                                        counted(dataset.items.size(), "picture"), recipe.labels.string()));
  if (has_outlines)
    dataset.notes.emplace_back(
        "Rows of more than five values are read as outlines. If they are poses, cut them to five.");
  std::vector<fs::path> unused = files_in(recipe.labels, {".txt"});
  std::set<std::string> used = {"classes"};
  for (const Item& item : dataset.items) used.insert(stem_of(item));
  std::erase_if(unused, [&](const fs::path& file) { return used.contains(file.stem()); });
  if (without > 0 && !unused.empty())
    dataset.notes.push_back(fmt::format("Named after no picture: {}, such as {}.", counted(unused.size(), "file"),
                                        unused.front().string()));
  const int64_t last = std::ranges::max(dataset.objects, {}, &Instance::category).category;
  while (std::ssize(names) <= last) names.emplace_back();
  name_classes(dataset, names, 0);
}

// Moves the boxes from the size that the labels state to the picture's own.
void scale_to_pictures(const Recipe& recipe, Dataset& dataset) {
  std::vector<std::array<double, 2>> scales(dataset.items.size(), {1, 1});
  const SerialOpenCv serial;
  parallel_for(std::min(dataset.items.size(), recipe.limit), [&](size_t i) {
    const Item& item = dataset.items[i];
    try {
      const Shape shape = decode_picture(recipe.data / item.name, Colors::gray, recipe.apply_exif).shape();
      for (size_t axis = 0; axis < 2 && item.size[0] > 0 && item.size[1] > 0; ++axis)
        scales[i][axis] = static_cast<double>(shape[axis]) / static_cast<double>(item.size[axis]);
    } catch (const Error&) {
      return;  // The run meets this picture again, and then reports or skips it.
    }
  });
  for (Instance& object : dataset.objects) {
    const auto [down, across] = scales[static_cast<size_t>(object.image)];
    object.box = {object.box[0] * across, object.box[1] * down, object.box[2] * across, object.box[3] * down};
    object.area *= across * down;
  }
}

}  // namespace

void open_box_labels(const Recipe& recipe, Dataset& dataset) {
  const bool is_folder = fs::is_directory(recipe.labels);
  const bool is_yolo =
      is_folder && files_in(recipe.labels, {".xml"}).empty() && !files_in(recipe.labels, {".txt"}).empty();
  (is_yolo ? open_yolo : is_folder ? open_voc : open_coco)(recipe, dataset);
  if (is_yolo || recipe.label_size == LabelSize::stated) scale_to_pictures(recipe, dataset);
  if (!is_yolo && !recipe.label_size) return;
  for (Item& item : dataset.items) item.size = {};
}

void check_picture_size(const Item& item, const std::array<int64_t, 2>& size) {
  if (item.size[0] == 0 || item.size[1] == 0 || item.size == size) return;
  const bool is_turned = item.size == std::array{size[1], size[0]};
  fail_input(
      "{} is {}x{}, and its labels state {}x{} (width first). {}If the picture was resized after it was labelled, set "
      "`label_size: stated`, which scales the boxes. If only the stated size is wrong, set `label_size: picture`",
      item.name, size[1], size[0], item.size[1], item.size[0],
      is_turned ? "If it was labelled without its EXIF rotation, set `exif: ignore`. " : "");
}

}  // namespace twinrun
