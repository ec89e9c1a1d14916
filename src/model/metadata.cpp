#include "model/metadata.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "core/text_file.h"
#include "model/format.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

constexpr double reading_timeout_s = 60;

// A checkpoint names its classes at its start, where an engine has its JSON. A .tflite file ends in a zip archive,
// and TorchScript is one.
bool may_hold_metadata(const fs::path& model) {
  constexpr uint64_t searched_bytes = 64 << 10;
  const InputFile file(model);
  const uint64_t count = std::min(file.size(), searched_bytes);
  const auto holds = [&](uint64_t start, const char* text) {
    return file.read(start, count).find(text) != std::string::npos;
  };
  if (has_format(model, FormatKind::litert)) return holds(file.size() - count, "metadata.json");
  if (has_format(model, FormatKind::tensorrt_engine)) return holds(0, "\"Ultralytics\"");
  return has_format(model, FormatKind::pytorch) && extension_of(model) != ".py" &&
         (holds(0, "ultralytics.nn.") || holds(0, "/extra/config.txt") ||
          holds(file.size() - count, "/extra/config.txt"));
}

// As YAML. Empty if there is none.
std::string metadata_text(const fs::path& model, const std::optional<graph::Model>& graph) {
  if (has_format(model, FormatKind::onnx)) {
    const auto stored = (graph ? *graph : graph::Model::load(model)).metadata();
    std::string text;
    // The values are written as Python writes them, which YAML reads.
    for (const char* key : {"author", "task", "head", "names", "imgsz", "channels", "batch", "end2end", "args"}) {
      if (stored.contains(key)) text += fmt::format("{}: {}\n", key, stored.at(key));
    }
    return stored.contains("author") && stored.at("author") == "Ultralytics" ? text : "";
  }
  if (fs::is_regular_file(model) && may_hold_metadata(model))
    return make_helper(Helper::metadata, reading_timeout_s)->load({.model = model})->info().settings.at("metadata");
  // The formats that have no place for it are exported as a folder.
  const bool is_folder = fs::is_directory(model);
  const fs::path file = (is_folder ? model : model.parent_path()) / "metadata.yaml";
  return (is_folder || !has_format(model, FormatKind::pytorch)) && fs::is_regular_file(file) ? read_text(file) : "";
}

const Setting* stated(const Setting* map, std::string_view key) {
  const Setting* value = map != nullptr && map->is_map() ? map->find(key) : nullptr;
  return value != nullptr && value->is_scalar() && value->text() != "None" ? value : nullptr;
}

bool is_on(const Setting* map, std::string_view key) {
  const Setting* value = stated(map, key);
  return value != nullptr && lowercase(value->text()) == "true";
}

ModelMetadata metadata_from(const Setting& file) {
  constexpr int64_t largest_size = 1 << 15;
  const std::vector<Setting> size = file.at("imgsz").items();
  if (size.empty()) file.at("imgsz").fail("is empty, and a picture's size was expected");
  ModelMetadata found{.task = file.at("task").text(),
                      .classes = ultralytics_classes(file),
                      .size = {size.front().integer(1, largest_size), size.back().integer(1, largest_size)},
                      .is_checkpoint = is_on(&file, "checkpoint")};
  if (const Setting* channels = stated(&file, "channels")) found.channels = channels->integer(1, largest_size);
  if (const Setting* batch = stated(&file, "batch")) found.batch = batch->integer(1, largest_size);
  if (const Setting* head = stated(&file, "head")) found.is_transformer = head->text().starts_with("RTDETR");
  const Setting* options = file.find("args");
  if (is_on(&file, "end2end")) found.head = ModelMetadata::Head::end_to_end;
  if (is_on(options, "nms") && found.head == ModelMetadata::Head::raw) found.head = ModelMetadata::Head::nms;
  if (const Setting* threshold = stated(options, "conf")) found.score_threshold = threshold->number(0, 1);
  if (const Setting* iou = stated(options, "iou")) found.nms_iou = iou->number(0, 1);
  if (const Setting* most = stated(options, "max_det")) found.max_boxes = static_cast<size_t>(most->integer(1));
  found.across_classes = is_on(options, "agnostic_nms");
  return found;
}

}  // namespace

std::vector<std::string> ultralytics_classes(const Setting& file) {
  const Setting& names = file.at("names");
  const std::vector<Setting> entries = names.is_map() ? names.entries() : names.items();
  std::vector<std::string> classes(entries.size());
  for (int64_t next = 0; const Setting& entry : entries) {
    const int64_t place = names.is_map() ? parse_integer(entry.key()).value_or(-1) : next++;
    if (place < 0 || place >= std::ssize(classes)) names.fail("must number its classes from 0, with no gaps");
    classes[static_cast<size_t>(place)] = entry.text();
  }
  return classes;
}

std::shared_ptr<const ModelMetadata> read_metadata(const fs::path& model, const std::optional<graph::Model>& graph) {
  std::error_code absent;
  const std::string text = fs::exists(model, absent) ? metadata_text(model, graph) : "";
  if (text.find("Ultralytics") == std::string::npos) return nullptr;
  const Setting file = Setting::parse(text, "the metadata of " + model.string(), "");
  const Setting* author = stated(&file, "author");
  if (author == nullptr || author->text() != "Ultralytics" ||
      std::ranges::any_of(std::array{"task", "names", "imgsz"},
                          [&](const char* key) { return file.find(key) == nullptr; }))
    return nullptr;
  return std::make_shared<ModelMetadata>(metadata_from(file));
}

}  // namespace twinrun
