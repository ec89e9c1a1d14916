#include "data/box_sets.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/box_rows.h"
#include "formats/coco.h"

namespace twinrun {
namespace {

// Estimates how many decimals the values were printed with. JSON drops trailing zeros, so values with fewer than two
// decimals may be round by chance, and at least two are assumed.
void note_decimals(PrintedPrecision& printing, double value) {
  printing.digits = 17;
  printing.decimals = std::max(printing.decimals, 2);
  const auto is_whole = [](double scaled) { return std::abs(scaled - std::round(scaled)) <= 1e-13 * std::abs(scaled); };
  while (printing.decimals < 9 && !is_whole(value * std::pow(10.0, printing.decimals))) ++printing.decimals;
}

void read_coco_boxes(const fs::path& path, BoxSet& set) {
  const CocoFile file = read_coco(path, false);
  std::map<int64_t, size_t> places;
  const auto frame_of = [&](int64_t image) -> BoxList& {
    const auto [place, is_new] = places.try_emplace(image, set.frames.size());
    return is_new ? set.frames.emplace_back(file.id_text(image)) : set.frames[place->second];
  };
  for (const CocoImage& image : file.images) frame_of(image.id);
  set.printing_of(Field::x1).scale = 2;
  for (size_t i = 0; i < file.instances.size(); ++i) {
    const Instance& instance = file.instances[i];
    Box& box = frame_of(instance.image).boxes.emplace_back();
    box.line = i + 1;
    box.label = file.id_text(instance.category);
    for (size_t k = 0; k < 4; ++k) {
      box.set(static_cast<Field>(k), instance.box[k] + (k >= 2 ? instance.box[k - 2] : 0));
      note_decimals(set.printing_of(Field::x1), instance.box[k]);
    }
    if (std::isnan(instance.score)) continue;
    box.set(Field::score, instance.score);
    note_decimals(set.printing_of(Field::score), instance.score);
  }
}

std::vector<fs::path> box_files(const BoxSource& source) {
  if (!fs::is_directory(source.path)) return {source.path};
  std::vector<fs::path> files = files_in(source.path, {".txt", ".csv", ".tsv", ".npy"});
  // Labelling tools put the names of the classes beside YOLO's files.
  std::erase_if(files, [](const fs::path& file) { return file.filename() == "classes.txt"; });
  if (files.empty()) files = files_in(source.path, {".json"});
  if (files.empty()) {
    fail_input("{} holds no .txt, .csv, .tsv, .npy or .json file. Name the folder that has a file for each frame",
               source.path.string());
  }
  return files;
}

// The folders of eval --out have a manifest beside them that names the task.
std::string format_of_predictions(const fs::path& folder) {
  const fs::path manifest = folder / "../predictions.json";
  if (!fs::is_directory(folder) || !fs::exists(manifest)) return "";
  const Json json = parse_json(read_text(manifest), manifest.string());
  const Json task = json.is_object() ? json.value("task", Json()) : Json();
  return task == "detection" ? "xyxy" : task == "lidar" ? "lidar" : "";
}

}  // namespace

BoxSource with_columns_of(const BoxSource& reference, BoxSource test) {
  if (test.format.empty() && test.columns.empty()) test.columns = reference.columns;
  if (test.format.empty()) test.format = reference.format;
  return test;
}

BoxSet read_boxes(const BoxSource& source) {
  BoxSet set;
  const auto layout = [&] {
    const bool is_stated = !source.format.empty() || !source.columns.empty();
    BoxLayout chosen = box_layout(is_stated ? source.format : format_of_predictions(source.path), source.columns);
    chosen.degrees = source.degrees;
    return chosen;
  };
  for (const auto& [name, array] : source.frames) add_box_array(array, "frame " + name, name, layout(), set);
  for (const fs::path& file : source.path.empty() ? std::vector<fs::path>{} : box_files(source)) {
    if (extension_of(file) == ".json") {
      read_coco_boxes(file, set);
    } else {
      const InputFile opened(file);  // Opening the file first reports a wrong path before a missing format.
      read_box_rows(file, file.stem(), layout(), set);
    }
  }
  if (fs::is_directory(source.path) &&
      std::ranges::any_of(fs::directory_iterator(source.path), [](const auto& entry) { return entry.is_directory(); }))
    set.notes.push_back(fmt::format("The folders inside {} are not read.", source.path.string()));
  std::ranges::stable_sort(set.frames, natural_less, &BoxList::name);
  if (const auto twice = std::ranges::adjacent_find(set.frames, {}, &BoxList::name); twice != set.frames.end())
    fail_input("two files in {} hold the frame '{}'. Keep one of them", source.path.string(), twice->name);
  return set;
}

}  // namespace twinrun
