#include "evaluation/dataset/class_lists.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "evaluation/dataset/label_table.h"
#include "formats/npy.h"
#include "formats/picture.h"
#include "formats/table.h"

namespace twinrun {
namespace {

constexpr std::string_view separators = " \t,;|";

std::string unquoted(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(separators) + 1);
  text = trimmed(text);
  return std::string(text.size() > 1 && text.front() == '"' && text.back() == '"' ? text.substr(1, text.size() - 2)
                                                                                  : text);
}

// A path may hold spaces and end in a number, so a line can be split in several ways. This picks the split whose path
// exists, and also returns whether one did.
std::pair<Item, bool> split_line(const std::string& line, const Recipe& recipe) {
  std::vector<Item> readings = {{unquoted(line)}};
  for (std::string rest = line.substr(0, line.find_last_not_of(separators) + 1);
       rest.find_last_of(separators) != rest.npos;) {
    const size_t gap = rest.find_last_of(separators);
    const auto label = class_in(unquoted(rest.substr(gap + 1)), recipe.classes);
    if (!label) break;
    rest.resize(rest.find_last_not_of(separators, gap) + 1);
    Item reading{unquoted(rest), readings.back().labels};
    reading.labels.insert(reading.labels.begin(), *label);
    readings.push_back(reading);
  }
  for (Item& reading : readings) {
    std::error_code ignored;
    if (!fs::exists(recipe.data / reading.name, ignored)) std::ranges::replace(reading.name, '\\', '/');
    if (!reading.name.empty() && fs::exists(recipe.data / reading.name, ignored)) return {reading, true};
  }
  return {readings.back(), false};
}

// Files of other kinds go to `others`.
std::vector<std::string> files_under(const fs::path& root, const fs::path& folder, bool of_videos,
                                     std::vector<std::string>& others) {
  std::vector<std::string> names;
  for (const auto& entry :
       fs::recursive_directory_iterator(root / folder, fs::directory_options::follow_directory_symlink)) {
    const bool is_sample = of_videos ? is_video(entry.path()) : is_picture(entry.path());
    if (!entry.path().filename().native().starts_with('.') && !entry.is_directory())
      (is_sample ? names : others).push_back(entry.path().lexically_relative(root / ""));
  }
  std::ranges::sort(names);
  return names;
}

// Clips that run past the end start again from their own first frame.
std::vector<Item> clips_of(const std::string& video, int64_t label, int64_t frames, const ClipSet& set) {
  const int64_t span = set.duration * set.stride;
  const int64_t step = std::max<int64_t>(1, (frames - span) / (set.clips_per_video - 1));
  std::vector<Item> clips;
  for (int64_t clip = 0; clip < set.clips_per_video; ++clip) {
    const int64_t length = std::min(span, frames - clip * step);
    if (length <= 0) return {};
    clips.push_back({video, {label}});
    for (int64_t i = 0; i < span; i += set.stride) clips.back().frames.push_back(1 + clip * step + i % length);
  }
  return clips;
}

std::vector<std::vector<int64_t>> read_text_rows(const fs::path& path) {
  std::vector<std::vector<int64_t>> rows;
  std::optional<size_t> repeating;
  for (const Row& row : read_table(path)) {
    if (rows.empty() && !number_in(row.cells.front())) continue;  // A header.
    rows.emplace_back();
    for (const std::string& cell : row.cells) {
      const auto label = class_in(cell, {});
      if (!label) fail_input("{}:{}: {:?} is no class; whole numbers were expected", path.string(), row.line, cell);
      if (!repeating && std::ranges::count(rows.back(), *label) > 0) repeating = row.line;
      rows.back().push_back(*label);
    }
  }
  if (!turn_marks_into_classes(rows) && repeating)
    fail_input("{}:{}: a class is given twice. A line holds one sample's classes, or a zero or a one for every class",
               path.string(), *repeating);
  return rows;
}

}  // namespace

std::vector<Item> read_class_list(const Recipe& recipe, bool of_videos) {
  if (auto table = read_label_table(recipe)) return std::move(*table);
  std::vector<std::pair<size_t, Item>> rows;
  bool of_folders = false;
  for (const auto& [number, text] : read_lines(recipe.labels)) {
    auto [item, exists] = split_line(text, recipe);
    const bool is_header = rows.empty() && !exists && item.labels.empty() && !is_picture(item.name) &&
                           !is_video(item.name) && item.name.find('.') == item.name.npos;
    if (item.name.empty() || is_header || (text.starts_with('#') && !exists)) continue;
    if (!exists && item.labels.empty() && !is_picture(item.name) && !is_video(item.name)) {
      fail_input(
          "{}:{}: {:?} is not a path and a class. A class is a number, or a name without spaces that `classes` lists",
          recipe.labels.string(), number, text.substr(0, 200));
    }
    of_folders = of_folders || (of_videos && exists && fs::is_directory(recipe.data / item.name));
    rows.emplace_back(number, std::move(item));
  }
  const size_t leading = !of_folders ? 0 : recipe.frames && recipe.frames->with_offset ? 2 : 1;
  std::vector<Item> items;
  for (auto& [number, item] : rows) {
    if (item.labels.size() < leading || (leading > 0 && (item.labels[leading - 1] < 1 || item.labels[0] < 0)))
      fail_input("{}:{}: a folder of frames is listed as: folder {}frames class", recipe.labels.string(), number,
                 leading == 2 ? "offset " : "");
    if (leading > 0)
      std::tie(item.first_frame, item.frame_count) =
          std::pair(leading == 2 ? item.labels[0] : 0, item.labels[leading - 1]);
    item.labels.erase(item.labels.begin(), item.labels.begin() + static_cast<int64_t>(leading));
    if (!items.empty() && item.labels.empty() != items.front().labels.empty() && recipe.task != Task::multi_label)
      fail_input("{}:{}: some lines have a class and some have none. Give one on every line", recipe.labels.string(),
                 number);
    items.push_back(std::move(item));
  }
  std::vector<std::vector<int64_t>> labels;
  for (const Item& item : items) labels.push_back(item.labels);
  if (!turn_marks_into_classes(labels)) {
    // Three zeros and ones cannot all be classes. They are marks, of which some row has lost one.
    const auto is_mark = [](int64_t value) { return value == 0 || value == 1; };
    const auto marked = std::ranges::find_if(
        labels, [&](const auto& row) { return row.size() > 2 && std::ranges::all_of(row, is_mark); });
    if (marked == labels.end()) return items;
    const auto odd = std::ranges::find_if(
        labels, [&](const auto& row) { return row.size() != marked->size() || !std::ranges::all_of(row, is_mark); });
    fail_input("{}:{}: other lines have a zero or a one for each of {} classes, and this one does not",
               recipe.labels.string(), rows[static_cast<size_t>(odd - labels.begin())].first, marked->size());
  }
  for (size_t i = 0; i < items.size(); ++i) items[i].labels = std::move(labels[i]);
  return items;
}

void read_class_folders(const Recipe& recipe, bool of_videos, Dataset& dataset) {
  std::vector<std::string> folders;
  std::vector<std::string> loose;
  std::vector<std::string> others;
  for (const auto& entry : fs::directory_iterator(recipe.data)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with('.') && name != "__MACOSX") folders.push_back(name);
    if (!entry.is_directory() && !name.starts_with('.') && (of_videos ? is_video(name) : is_picture(name)))
      loose.push_back(name);
  }
  if (!folders.empty() && !loose.empty())
    fail_input(
        "{} has samples of its own, such as {}, and folders, such as {}. Keep only class folders or only samples, or "
        "list them with --labels",
        recipe.data.string(), std::ranges::min(loose), std::ranges::min(folders));
  std::ranges::sort(folders);
  if (folders.empty()) {
    for (const std::string& name : files_under(recipe.data, "", of_videos, others)) dataset.items.push_back({name});
    return;
  }
  const std::vector<std::string>& classes = recipe.classes.empty() ? folders : recipe.classes;
  for (const std::string& name : classes)
    dataset.classes.push_back({std::to_string(std::ssize(dataset.classes) + recipe.label_offset), name});
  for (const std::string& folder : folders) {
    const auto place = std::ranges::find(classes, folder);
    if (place == classes.end())
      fail_input("{} is not among the classes, which are {}", (recipe.data / folder).string(), quoted_list(classes));
    for (const std::string& name : files_under(recipe.data, folder, of_videos, others))
      dataset.items.push_back({name, {place - classes.begin()}});
  }
  if (!others.empty())
    dataset.notes.push_back(fmt::format("Left out, as no {}: {}, such as {}.", of_videos ? "video" : "picture",
                                        counted(others.size(), "file"), std::ranges::min(others)));
  // The items are sorted by class, so a limit would keep only the first classes. Evenly spaced items are moved to the
  // front instead.
  if (const size_t all = dataset.items.size(); recipe.limit < all) {
    for (size_t i = 0; i < recipe.limit; ++i) std::swap(dataset.items[i], dataset.items[i * all / recipe.limit]);
  }
  if (recipe.classes.empty() && !std::ranges::is_sorted(folders, natural_less)) {
    dataset.notes.push_back(
        fmt::format("The class folders are numbered in the order of their letters, as torchvision does: {}. "
                    "For another order, list them under `classes`.",
                    quoted_list(folders)));
  }
}

std::vector<std::vector<int64_t>> read_label_rows(const fs::path& path) {
  if (extension_of(path) != ".npy" && extension_of(path) != ".npz") return read_text_rows(path);
  std::vector<std::vector<int64_t>> rows;
  const Tensors arrays = extension_of(path) == ".npy" ? Tensors{{"", read_npy(path)}} : read_npz(path);
  if (arrays.size() != 1 || arrays[0].tensor.shape().empty() || arrays[0].tensor.shape().size() > 2)
    fail_input("{} should hold one array: a class for each sample, or [samples, classes] of zeros and ones",
               path.string());
  const Tensor& labels = arrays[0].tensor;
  rows.resize(static_cast<size_t>(labels.shape()[0]));
  for (size_t i = 0; i < labels.size(); ++i) {
    const size_t columns = labels.size() / rows.size();
    const double value = item(labels, i);
    if (value != std::floor(value) || std::abs(value) > 1e15 || (columns > 1 && value != 0 && value != 1))
      fail_input("{} has {} for sample {}; {} expected", path.string(), value, i / columns,
                 columns > 1 ? "zeros and ones were" : "a whole number was");
    if (columns == 1 || value == 1)
      rows[i / columns].push_back(columns == 1 ? std::llrint(value) : static_cast<int64_t>(i % columns));
  }
  return rows;
}

void read_clip_set(const Recipe& recipe, Dataset& dataset) {
  const Json file = parse_json(read_text(recipe.labels), recipe.labels.string());
  size_t videos = 0;
  size_t absent = 0;
  try {
    const auto classes = file.at("labels").get<std::vector<std::string>>();
    for (const std::string& name : classes) dataset.classes.push_back({std::to_string(dataset.classes.size()), name});
    for (const auto& [key, entry] : file.at("database").items()) {
      if (entry.at("subset") != recipe.clip_set->subset || videos == recipe.clip_set->most_videos) continue;
      const std::string label = entry.at("annotations").at("label");
      const auto place = std::ranges::find(classes, label);
      if (place == classes.end())
        fail_input("{}: video {} has the class '{}', which \"labels\" does not list", recipe.labels.string(), key,
                   label);
      const fs::path folder = recipe.data / label / key;
      const int64_t frames = !fs::is_directory(folder) ? 0
                             : fs::exists(folder / "n_frames")
                                 ? parse_integer(trimmed(read_text(folder / "n_frames"))).value_or(0)
                                 : std::ssize(files_in(folder, {".jpg"}));
      const std::vector<Item> clips =
          clips_of(fs::path(label) / key, place - classes.begin(), frames, *recipe.clip_set);
      dataset.items.insert(dataset.items.end(), clips.begin(), clips.end());
      videos += frames > 0 ? 1 : 0;
      absent += clips.empty() ? 1 : 0;
    }
  } catch (const Json::exception& error) {
    fail_input("{} should have \"labels\" and a \"database\" of videos: {}", recipe.labels.string(), error.what());
  }
  if (absent > 0)
    dataset.notes.push_back(
        fmt::format("{} without enough frames: left out, as Accuracy Checker does.", counted(absent, "listed video")));
}

}  // namespace twinrun
