#include "evaluation/dataset/dataset.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "evaluation/dataset/box_labels.h"
#include "evaluation/dataset/class_lists.h"
#include "evaluation/dataset/kitti.h"
#include "evaluation/dataset/text_items.h"
#include "formats/picture.h"
#include "metrics/kitti_ap.h"

namespace twinrun {
namespace {

Task task_of(const Recipe& recipe) {
  if (recipe.task) return *recipe.task;
  if (!recipe.pillars.size.empty()) return Task::lidar;
  if (recipe.decoding.kind != Decoding::Kind::none || extension_of(recipe.labels) == ".json") return Task::detection;
  return recipe.frames ? Task::video : Task::classification;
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
  auto labels = read_label_rows(recipe, dataset);
  if (std::ssize(labels) != rows)
    fail_input("{} has {}, and {} has {}{}", recipe.data.string(), counted(dataset.items.size(), "sample"),
               recipe.labels.string(), counted(labels.size(), "label"),
               std::ssize(labels) == rows + 1 ? ". If its first line is a header, write `label` there" : "");
  for (size_t i = 0; i < labels.size(); ++i) dataset.items[i].labels = std::move(labels[i]);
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

// A sample that is listed twice would count twice. With several labels for each sample, a list may have a row for each.
void drop_repeated_samples(const Recipe& recipe, Dataset& dataset) {
  std::vector<Item> kept;
  std::map<std::tuple<std::string, int64_t, int64_t>, size_t> places;
  std::vector<std::string> repeated;
  for (Item& item : dataset.items) {
    const auto [place, is_new] =
        places.try_emplace({fs::path(item.name).lexically_normal(), item.first_frame, item.frame_count}, kept.size());
    if (is_new) {
      kept.push_back(std::move(item));
      continue;
    }
    std::vector<int64_t>& labels = kept[place->second].labels;
    if (labels == item.labels) {
      repeated.push_back(item.name);
    } else if (recipe.task != Task::multi_label) {
      fail_input(
          "{} lists {} twice, with different classes. Keep one line, or set the task to multi_label if it has both",
          recipe.labels.string(), item.name);
    }
    for (const int64_t label : item.labels) {
      if (std::ranges::count(labels, label) == 0) labels.push_back(label);
    }
  }
  dataset.items = std::move(kept);
  if (!repeated.empty())
    dataset.notes.push_back(fmt::format("Left out, as a sample that is listed twice counts once: {}, such as {}.",
                                        counted(repeated.size(), "line"), repeated.front()));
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
  dataset.items = read_class_list(recipe, of_videos, dataset);
  drop_repeated_samples(recipe, dataset);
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

void name_classes(Dataset& dataset, const std::vector<std::string>& names, int64_t first_id) {
  for (const std::string& name : names) dataset.classes.push_back({std::to_string(first_id++), name});
}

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
    // Darknet's and Ultralytics' lists have paths.
    for (std::string& stem : stems)
      stem = files.contains(stem) || !is_picture(stem) ? stem : fs::path(stem).stem().string();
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

std::string stem_of(const Item& item) { return fs::path(item.name).stem(); }

Dataset open_dataset(const Recipe& recipe) {
  if (recipe.data.empty())
    fail_input("no data is given. Name a folder or an array with --data, or under `data` in the configuration");
  if (!fs::exists(recipe.data))
    fail_input("cannot read the data {}: there is no such file or folder", recipe.data.string());
  if (has_text_or_sound(recipe)) return open_text_or_sound(recipe);
  Dataset dataset{.task = task_of(recipe), .has_labels = !recipe.labels.empty()};
  const bool of_classes = predicts_classes(dataset.task);
  if (!fs::is_directory(recipe.data)) {
    open_array_rows(recipe, dataset);
  } else if (of_classes) {
    open_classes(recipe, dataset);
  } else if (dataset.task == Task::lidar) {
    open_lidar(recipe, dataset);
  } else if (dataset.task == Task::detection && dataset.has_labels) {
    open_box_labels(recipe, dataset);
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
