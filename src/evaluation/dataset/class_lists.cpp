#include "evaluation/dataset/class_lists.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/sample_files.h"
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
std::pair<Item, bool> split_line(const std::string& line, const Recipe& recipe, const SampleFiles& files) {
  std::vector<Item> readings = {{unquoted(line)}};
  for (std::string rest = line.substr(0, line.find_last_not_of(separators) + 1);
       rest.find_last_of(separators) != rest.npos;) {
    size_t gap = rest.find_last_of(separators);
    auto label = class_in(unquoted(rest.substr(gap + 1)), recipe.classes);
    // A name may have spaces in it.
    const auto ends_line = [&](const std::string& name) {
      return rest.size() > name.size() && rest.ends_with(name) &&
             separators.find(rest[rest.size() - name.size() - 1]) != separators.npos;
    };
    for (int64_t place = 0; const std::string& name : recipe.classes) {
      if (ends_line(name) && rest.size() - name.size() - 1 < gap)
        std::tie(gap, label) = std::pair(rest.size() - name.size() - 1, place);
      ++place;
    }
    if (!label) break;
    rest.resize(rest.find_last_not_of(separators, gap) + 1);
    Item reading{unquoted(rest), readings.back().labels};
    reading.labels.insert(reading.labels.begin(), *label);
    readings.push_back(reading);
  }
  for (const bool is_exact : {true, false}) {
    for (const Item& reading : readings) {
      if (const auto path = is_exact ? files.exactly(reading.name) : files.find(reading.name))
        return {{*path, reading.labels}, true};
    }
  }
  return {readings.back(), false};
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

bool is_array_file(const fs::path& path) { return extension_of(path) == ".npy" || extension_of(path) == ".npz"; }

// Whether each line has one number and no path, as in ImageNet's ground truth. The first may be a heading.
bool has_classes_only(const std::vector<Line>& lines) {
  return lines.size() > 1 && std::all_of(lines.begin() + 1, lines.end(),
                                         [](const Line& line) { return class_in(line.text, {}).has_value(); });
}

std::vector<Item> in_order_of_files(const Recipe& recipe, const SampleFiles& files, Dataset& dataset) {
  std::vector<std::string> others;
  std::vector<std::string> names = files.under("", others);
  auto labels = read_label_rows(recipe, dataset);
  if (labels.size() != names.size())
    fail_input("{} has {} and no paths, and {} has {}. Give one for each file, or list the paths with their classes",
               recipe.labels.string(), counted(labels.size(), "label"), recipe.data.string(),
               counted(names.size(), "sample"));
  if (const auto turn = std::ranges::is_sorted_until(names, natural_less); turn != names.end() && !recipe.file_order)
    fail_input(
        "{} has no paths, so its labels go by the order of the files, where {} may come before or after {}. Set "
        "`file_order: letters` for the order of Python's sorted(), or `file_order: numbers` for 2 before 10",
        recipe.labels.string(), *turn, *std::prev(turn));
  if (recipe.file_order == FileOrder::numbers) std::ranges::stable_sort(names, natural_less);
  std::vector<Item> items;
  for (size_t i = 0; i < names.size(); ++i) items.push_back({names[i], std::move(labels[i])});
  return items;
}

}  // namespace

std::vector<Item> read_class_list(const Recipe& recipe, bool of_videos, Dataset& dataset) {
  const SampleFiles files(recipe.data, of_videos ? is_video : is_picture);
  std::vector<Line> lines = is_array_file(recipe.labels) ? std::vector<Line>() : read_lines(recipe.labels);
  if (is_array_file(recipe.labels) || (has_classes_only(lines) && !files.exactly(lines.back().text)))
    return in_order_of_files(recipe, files, dataset);
  if (auto table = read_label_table(recipe, &files, dataset)) return std::move(*table);
  take_declared_separator(lines);
  std::vector<std::pair<size_t, Item>> rows;
  bool of_folders = false;
  for (const auto& [number, text] : lines) {
    auto [item, exists] = split_line(text, recipe, files);
    const bool is_header = rows.empty() && !exists && item.labels.empty() && !is_picture(item.name) &&
                           !is_video(item.name) && item.name.find('.') == item.name.npos;
    if (item.name.empty() || is_header || (text.starts_with('#') && !exists)) continue;
    if (!exists && item.labels.empty() && !is_picture(item.name) && !is_video(item.name)) {
      fail_input("{}:{}: {:?} is not a path and a class. A class is a number, or a name that `classes` lists",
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
  const SampleFiles files(recipe.data, of_videos ? is_video : is_picture);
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
    for (const std::string& name : files.under("", others)) dataset.items.push_back({name});
    return;
  }
  const std::vector<std::string>& classes = recipe.classes.empty() ? folders : recipe.classes;
  for (const std::string& name : classes)
    dataset.classes.push_back({std::to_string(std::ssize(dataset.classes) + recipe.label_offset), name});
  for (const std::string& folder : folders) {
    const auto place = std::ranges::find(classes, folder);
    if (place == classes.end())
      fail_input("{} is not among the classes, which are {}", (recipe.data / folder).string(), quoted_list(classes));
    for (const std::string& name : files.under(folder, others))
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

std::vector<std::vector<int64_t>> read_label_rows(const Recipe& recipe, Dataset& dataset) {
  const fs::path& path = recipe.labels;
  std::vector<std::vector<int64_t>> rows;
  if (!is_array_file(path)) {
    const auto table = read_label_table(recipe, nullptr, dataset);
    if (!table) return read_text_rows(path);
    for (const Item& item : *table) rows.push_back(item.labels);
    return rows;
  }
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
