#include "evaluation/dataset/dataset.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "evaluation/dataset/class_lists.h"
#include "evaluation/dataset/coco_truth.h"
#include "evaluation/dataset/kitti.h"
#include "formats/picture.h"
#include "formats/voc.h"
#include "metrics/kitti_ap.h"

namespace twinrun {
namespace {

Task task_of(const Recipe& recipe) {
  if (recipe.task) return *recipe.task;
  if (!recipe.pillars.size.empty()) return Task::lidar;
  if (recipe.decoding.kind != Decoding::Kind::none || extension_of(recipe.labels) == ".json") return Task::detection;
  return recipe.frames ? Task::video : Task::classification;
}

void name_classes(Dataset& dataset, const std::vector<std::string>& names, int64_t first_id) {
  for (const std::string& name : names) dataset.classes.push_back({std::to_string(first_id++), name});
}

void open_array_rows(const Recipe& recipe, Dataset& dataset) {
  dataset.arrays = open_arrays(recipe.data);
  if (dataset.arrays.empty()) fail_input("{} holds no array", recipe.data.string());
  const int64_t rows = dataset.arrays.front().shape[0];
  for (const ArrayFile& array : dataset.arrays) {
    if (array.shape[0] != rows)
      fail_input("the arrays in {} have {} and {} rows; the first axis of each counts the samples",
                 recipe.data.string(), rows, array.shape[0]);
  }
  for (int64_t row = 0; row < rows; ++row) dataset.items.push_back({std::to_string(row)});
  if (recipe.labels.empty()) return;
  if (dataset.task != Task::classification && dataset.task != Task::multi_label)
    fail_input("with labels, {} takes a folder of files as its data, and {} is an array",
               task_names[static_cast<size_t>(dataset.task)], recipe.data.string());
  auto labels = read_label_rows(recipe.labels);
  if (std::ssize(labels) != rows)
    fail_input("{} has {}, and {} has {}", recipe.data.string(), counted(dataset.items.size(), "sample"),
               recipe.labels.string(), counted(labels.size(), "label"));
  for (size_t i = 0; i < labels.size(); ++i) dataset.items[i].labels = std::move(labels[i]);
}

// Lists the files that the split names. Without a split it lists those that have labels, and without labels all of
// them.
void list_files(const Recipe& recipe, const std::vector<std::string>& label_kinds, Dataset& dataset) {
  std::map<std::string, std::string> files;
  const std::vector<std::string> clouds = {".bin", ".npy"};
  for (const fs::path& file : files_in(recipe.data, dataset.task == Task::lidar ? clouds : picture_extensions())) {
    if (!files.try_emplace(file.stem(), file.filename()).second)
      fail_input("{} has two files named {}. Keep one", recipe.data.string(), file.stem().string());
  }
  std::vector<std::string> stems;
  if (!recipe.split.empty()) {
    stems = read_split(recipe.split);
  } else if (!recipe.labels.empty()) {
    for (const fs::path& file : files_in(recipe.labels, label_kinds)) stems.push_back(file.stem());
    const auto labelled =
        static_cast<size_t>(std::ranges::count_if(stems, [&](const auto& stem) { return files.contains(stem); }));
    if (labelled < files.size())
      dataset.notes.push_back(fmt::format("{} in {} without labels: left out.",
                                          counted(files.size() - labelled, "file"), recipe.data.string()));
  } else {
    for (const auto& [stem, name] : files) stems.push_back(stem);
  }
  // A file that is absent gets a likely name, and is reported when it is read.
  for (const std::string& stem : stems)
    dataset.items.push_back(
        {files.contains(stem) ? files.at(stem) : stem + (dataset.task == Task::lidar ? ".bin" : ".jpg")});
  dataset.items.resize(std::min(dataset.items.size(), recipe.limit));
}

void open_coco(const Recipe& recipe, Dataset& dataset) {
  if (!recipe.split.empty()) fail_input("`split` does not go with COCO's annotations, which list their own pictures");
  const CocoTruth truth(read_coco(recipe.labels, false), recipe.labels);
  const CocoFile& file = truth.file();
  for (const CocoImage& image : file.images) dataset.items.push_back({image.file_name});
  for (const CocoCategory& category : file.categories)
    dataset.classes.push_back({file.id_text(category.id), category.name});
  dataset.objects = file.instances;
  dataset.notes = truth.notes();
}

void open_voc(const Recipe& recipe, Dataset& dataset) {
  list_files(recipe, {".xml"}, dataset);
  const std::vector<std::string>& names = recipe.classes.empty() ? voc_classes() : recipe.classes;
  dataset.is_voc = true;
  name_classes(dataset, names, 1);
  for (int64_t image = 0; const Item& item : dataset.items) {
    for (const Instance& object : read_voc(recipe.labels / (stem_of(item) + ".xml"), names))
      dataset.objects.emplace_back(object).image = image;
    ++image;
  }
}

void open_lidar(const Recipe& recipe, Dataset& dataset) {
  list_files(recipe, {".txt"}, dataset);
  name_classes(
      dataset,
      recipe.classes.empty() ? std::vector<std::string>(kitti_classes.begin(), kitti_classes.end()) : recipe.classes,
      0);
  std::vector<std::string> frames;
  for (const Item& item : dataset.items) frames.push_back(stem_of(item));
  if (!recipe.labels.empty()) dataset.kitti = read_kitti(recipe.labels, frames, false);
}

void open_classes(const Recipe& recipe, Dataset& dataset) {
  const bool of_videos = dataset.task == Task::video || recipe.frames;
  if (!recipe.split.empty())
    fail_input("`split` does not go with classes: a list under `labels` says which samples count");
  if (recipe.clip_set) return read_clip_set(recipe, dataset);
  if (recipe.labels.empty()) return read_class_folders(recipe, of_videos, dataset);
  if (fs::is_directory(recipe.labels))
    fail_input(
        "the labels are the folder {}, and classes come in a list. For other labels set the task: segmentation, "
        "detection or lidar",
        recipe.labels.string());
  dataset.items = read_class_list(recipe, of_videos);
}

// Where the classes are named by numbers, a label may be a class's name or its place in the list.
void read_numbers_as_names(const Recipe& recipe, Dataset& dataset) {
  if (recipe.label_kind == LabelKind::index || recipe.labels.empty() || recipe.clip_set) return;
  std::map<int64_t, int64_t> places;
  for (int64_t place = 0; const std::string& name : recipe.classes) {
    if (const auto number = parse_integer(name)) places.try_emplace(*number, place);
    ++place;
  }
  if (places.empty()) return;
  bool can_be_places = true;
  bool differ = false;
  for (const Item& item : dataset.items) {
    for (const int64_t label : item.labels) {
      if (!places.contains(label) && recipe.label_kind == LabelKind::name)
        fail_input("sample {} has the label {}, and `classes` has no such name", item.name, label);
      if (!places.contains(label)) return;
      const int64_t place = label + recipe.label_offset;
      can_be_places = can_be_places && place >= 0 && place < std::ssize(recipe.classes);
      differ = differ || places.at(label) != place;
    }
  }
  if (differ && can_be_places && !recipe.label_kind)
    fail_input(
        "the classes have numbers as names, so the labels in {} may be those names or places in their list, which "
        "differ. Say which with `label_kind: name` or `label_kind: index`",
        recipe.labels.string());
  for (Item& item : dataset.items) {
    for (int64_t& label : item.labels) label = places.at(label) - recipe.label_offset;
  }
}

void finish_classes(const Recipe& recipe, Dataset& dataset) {
  dataset.has_labels = std::ranges::any_of(dataset.items, [](const Item& item) { return !item.labels.empty(); });
  if (!dataset.has_labels && !recipe.labels.empty() && !dataset.items.empty())
    fail_input(
        "{} gives no sample a class. Each line is a path and then its class; for a folder of frames, the folder, its "
        "number of frames and its class",
        recipe.labels.string());
  read_numbers_as_names(recipe, dataset);
  if (dataset.classes.empty()) name_classes(dataset, recipe.classes, recipe.label_offset);
  const auto others = static_cast<size_t>(
      std::ranges::count_if(dataset.items, [](const Item& item) { return item.labels.size() != 1; }));
  for (Item& item : dataset.items) {
    for (int64_t& label : item.labels) label += recipe.label_offset;
    if (!dataset.has_labels || item.labels.size() == 1 || dataset.task == Task::multi_label) continue;
    // If fewer than one sample in this many has other than one class, that is more likely a mistake than a multi-label
    // dataset.
    constexpr size_t mistake_one_in = 20;
    if (recipe.task == Task::classification || (!recipe.task && others * mistake_one_in < dataset.items.size()))
      fail_input("sample {} has {}; for that, set the task to multi_label", item.name,
                 counted(item.labels.size(), "class"));
    dataset.notes.push_back(
        fmt::format("Sample {} has {}, so the task is multi_label.", item.name, counted(item.labels.size(), "class")));
    dataset.task = Task::multi_label;
  }
}

}  // namespace

bool is_video(const fs::path& path) {
  constexpr std::array kinds = {".mp4", ".avi", ".mkv", ".mov", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".flv"};
  return std::ranges::count(kinds, extension_of(path)) > 0;
}

std::string stem_of(const Item& item) { return fs::path(item.name).stem(); }

Dataset open_dataset(const Recipe& recipe) {
  if (recipe.data.empty())
    fail_input("no data is given. Name a folder or an array with --data, or under `data` in the configuration");
  if (!fs::exists(recipe.data))
    fail_input("cannot read the data {}: there is no such file or folder", recipe.data.string());
  Dataset dataset{.task = task_of(recipe), .has_labels = !recipe.labels.empty()};
  const bool of_classes = predicts_classes(dataset.task);
  if (!fs::is_directory(recipe.data)) {
    open_array_rows(recipe, dataset);
  } else if (of_classes) {
    open_classes(recipe, dataset);
  } else if (dataset.task == Task::lidar) {
    open_lidar(recipe, dataset);
  } else if (dataset.task == Task::detection && dataset.has_labels) {
    (fs::is_directory(recipe.labels) ? open_voc : open_coco)(recipe, dataset);
  } else {
    list_files(recipe, {".png", ".npy"}, dataset);
    name_classes(dataset, recipe.classes, 0);
  }
  if (of_classes) finish_classes(recipe, dataset);
  if (dataset.items.empty())
    fail_input("{} gives no sample{}", recipe.data.string(),
               recipe.labels.empty() ? "" : " with " + recipe.labels.string());
  dataset.items.resize(std::min(dataset.items.size(), recipe.limit));
  std::erase_if(dataset.objects, [&](const Instance& object) { return object.image >= std::ssize(dataset.items); });
  return dataset;
}

}  // namespace twinrun
