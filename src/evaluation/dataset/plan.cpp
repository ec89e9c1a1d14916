#include "evaluation/dataset/plan.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/pillars.h"
#include "evaluation/config/checker_file.h"
#include "evaluation/config/recipe_file.h"
#include "evaluation/config/ultralytics.h"
#include "model/format.h"

namespace twinrun {
namespace {

void check_task(const Recipe& recipe, const Dataset& dataset) {
  const Task task = dataset.task;
  const bool decodes = recipe.decoding.kind != Decoding::Kind::none || !recipe.decode_function.empty();
  const bool of_boxes = task == Task::detection || task == Task::lidar;
  if (of_boxes && !decodes) {
    fail_input(
        "detection needs to know what the model's outputs are. Set `decode` to {}, or to file.py:function; or use a "
        "preset",
        task == Task::lidar ? "pointpillars or boxes" : "ssd, yolov5, yolov8, yolox, detr or boxes");
  }
  const Decoding::Kind kind = recipe.decoding.kind;
  if (kind != Decoding::Kind::none &&
      (!of_boxes || (kind != Decoding::Kind::boxes && (task == Task::lidar) != (kind == Decoding::Kind::pointpillars))))
    fail_input("`decode` does not go with the task, which is {}", task_names[static_cast<size_t>(task)]);
  if (task == Task::video && !recipe.frames && !recipe.clip_set && recipe.preprocess_function.empty() &&
      dataset.arrays.empty())
    fail_input(
        "videos need `frames`, which says how frames are picked, or a preset: tsn, tsm, i3d, slowonly or slowfast");
  if (task == Task::lidar && (recipe.preprocess_function.empty() || kind == Decoding::Kind::pointpillars))
    check_grid(recipe.pillars);
  if (task != Task::lidar && dataset.arrays.empty() && !recipe.transforms && recipe.preprocess_function.empty()) {
    fail_input(
        "pictures need the preprocessing that the model was trained with. Give --preset imagenet, or `preprocess` in a "
        "configuration; `preprocess: []` feeds the pixels as they are");
  }
  const auto multiplies = [](const PictureTransform& transform) {
    return std::holds_alternative<Crop>(transform) && std::get<Crop>(transform).kind != Crop::Kind::center;
  };
  if (!predicts_classes(task) && recipe.transforms && std::ranges::any_of(*recipe.transforms, multiplies))
    fail_input("three_crop and ten_crop are for classes, and the task is {}", task_names[static_cast<size_t>(task)]);
}

void check_unused(const Recipe& recipe, const Dataset& dataset) {
  const auto refuse_if = [](bool is_unused, const char* key, const char* where) {
    if (is_unused) fail_input("`{}` does nothing here: it is for {}. Take it out", key, where);
  };
  const bool of_classes = predicts_classes(dataset.task);
  refuse_if(!recipe.split.empty() && (of_classes || !dataset.arrays.empty() || extension_of(recipe.labels) == ".json"),
            "split", "labels that are a folder");
  refuse_if(recipe.colors != Colors::rgb && !recipe.transforms && recipe.preprocess_function.empty(), "channels",
            "pictures that go through the transforms of `preprocess`");
  refuse_if(recipe.ignore_label != Recipe().ignore_label && dataset.task != Task::segmentation, "ignore_label",
            "segmentation");
  refuse_if(recipe.label_kind && (!of_classes || recipe.labels.empty()), "label_kind", "a list or an array of classes");
  refuse_if(!recipe.label_column.empty() && (!of_classes || recipe.labels.empty()), "label_column",
            "a table of classes");
  refuse_if(recipe.file_order && (!of_classes || recipe.labels.empty()), "file_order",
            "classes that come without paths");
  refuse_if(recipe.label_size && dataset.task != Task::detection, "label_size", "boxes in pictures");
  refuse_if(recipe.label_offset != 0 && (dataset.task == Task::detection || dataset.task == Task::lidar),
            "label_offset", "classes and label maps; boxes take `decode: {first_class: N}`");
}

void check_keys_for_text(const Recipe& recipe, const Dataset& dataset) {
  if (!takes_text_or_sound(dataset.task)) {
    if (!recipe.text_columns.empty() || recipe.max_tokens || recipe.pooling || !recipe.language.empty())
      fail_input(
          "`text_column`, `max_tokens`, `pooling` and `language` are for text and sound, and the task is {}. Take them "
          "out",
          task_names[static_cast<size_t>(dataset.task)]);
  } else if (recipe.transforms || !recipe.preprocess_function.empty() || !recipe.decode_function.empty() ||
             recipe.decoding.kind != Decoding::Kind::none || recipe.batch || !recipe.fills.empty() ||
             !recipe.split.empty()) {
    fail_input(
        "text and sound go through the model's own tokenizer or feature extractor, one sample at a time. Take out any "
        "preset, `preprocess`, kind of `decode`, `batch`, `fill` and `split`");
  }
}

void apply_paths(Recipe& recipe, const DatasetOptions& options) {
  if (!options.model.empty() && (!fs::is_directory(options.model) || recipe.metric_names.empty()))
    recipe.model = options.model;
  if (!options.data.empty()) recipe.data = options.data;
  if (!options.labels.empty()) recipe.labels = options.labels;
}

void follow_metadata(Recipe& recipe, const ModelMetadata& metadata) {
  // COCO's file numbers its classes itself.
  if (recipe.classes.empty() && extension_of(recipe.labels) != ".json") recipe.classes = metadata.classes;
  if (has_format(recipe.model, FormatKind::litert) && metadata.has_boxes() && !recipe.decoding.normalized)
    recipe.decoding.normalized = true;
  recipe.notes.push_back(
      fmt::format("The model's metadata gives the task, {}, and pictures of {}x{}. Settings of your "
                  "own go before those.",
                  metadata.task, metadata.size[0], metadata.size[1]));
  if (!recipe.classes.empty() && recipe.classes != metadata.classes)
    recipe.notes.push_back(fmt::format("The dataset's classes are {}, and the model was trained on {}.",
                                       quoted_list(recipe.classes), quoted_list(metadata.classes)));
}

}  // namespace

Plan make_plan(const DatasetOptions& options) {
  Plan plan{.skip_bad = options.skip_bad};
  Recipe& recipe = plan.recipe;
  std::vector<Setting> layers;
  if (!options.config.empty()) layers.push_back(Setting::load(options.config));
  if (!layers.empty() && is_ultralytics_file(layers.front())) {
    recipe.labels = options.config;
    layers.clear();
  }
  if (!layers.empty() && is_checker_file(layers.front())) {
    recipe = read_checker_file(layers.front(),
                               {options.config, options.definitions, options.source, options.model, options.entry});
    layers.clear();
  } else if (!options.definitions.empty() || !options.source.empty() || !options.entry.empty()) {
    fail_input("--definitions, --source and --entry are for Accuracy Checker's configurations, and none was given");
  }
  for (const std::string& text : options.overrides) layers.push_back(Setting::parse(text, "--set", ""));
  apply_settings(recipe, layers);
  apply_paths(recipe, options);
  const bool has_arrays = extension_of(recipe.data).starts_with(".np");
  const auto metadata = has_arrays || !recipe.metric_names.empty() ? nullptr : read_metadata(recipe.model);
  const bool follows_metadata = metadata && apply_metadata(recipe, layers, *metadata);
  apply_paths(recipe, options);
  const fs::path dataset_file = is_yaml_path(recipe.data)     ? recipe.data
                                : is_yaml_path(recipe.labels) ? recipe.labels
                                                              : "";
  if (!dataset_file.empty()) apply_ultralytics_file(recipe, dataset_file);
  if (follows_metadata) follow_metadata(recipe, *metadata);
  plan.dataset = open_dataset(recipe);
  check_keys_for_text(recipe, plan.dataset);
  if (takes_text_or_sound(plan.dataset.task)) {
    plan.files = {options.config, recipe.labels, fs::is_directory(recipe.data) ? fs::path() : recipe.data};
    return plan;
  }
  check_task(recipe, plan.dataset);
  if (recipe.metric_names.empty()) check_unused(recipe, plan.dataset);
  if (plan.dataset.task == Task::lidar && plan.dataset.has_labels && recipe.calibration.empty()) {
    recipe.calibration = (recipe.labels / "../calib").lexically_normal();
    if (!fs::is_directory(recipe.calibration))
      fail_input(
          "KITTI's labels are in the camera's axes, and there is no {}. Name the folder of calibrations under `calib`",
          recipe.calibration.string());
  }
  plan.files = {options.config,
                options.definitions,
                recipe.labels,
                recipe.split,
                model_file(recipe.preprocess_function),
                model_file(recipe.decode_function)};
  if (!dataset_file.empty() && dataset_file != options.config) plan.files.push_back(dataset_file);
  return plan;
}

std::string samples_stamp(const Plan& plan) {
  std::vector<std::string> lines;
  for (const Item& item : plan.dataset.items) {
    const bool is_row = !plan.dataset.arrays.empty() || !item.texts.empty();
    const fs::path file = is_row ? plan.recipe.data : item.sound.empty() ? plan.recipe.data / item.name : item.sound;
    lines.push_back(fmt::format("{} {}{}", item.name, stamp_of(file), item.label_text));
  }
  return join(lines, "\n");
}

}  // namespace twinrun
