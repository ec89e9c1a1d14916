#include "evaluation/config/recipe_file.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "core/text_file.h"
#include "evaluation/config/presets.h"
#include "evaluation/config/transform_settings.h"
#include "evaluation/config/ultralytics.h"
#include "model/format.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

using Keys = std::vector<Setting::Key>;

template <typename Flag>
Setting::Key flag_key(const char* name, Flag& into) {
  return {name, [&into](const Setting& value) { into = value.flag(); }};
}

template <typename Integer>
Setting::Key integer_key(const char* name, Integer& into, int64_t low, int64_t high = 1'000'000'000) {
  return {name, [&into, low, high](const Setting& value) { into = value.integer(low, high); }};
}

template <typename Number>
Setting::Key share_key(const char* name, Number& into) {
  return {name, [&into](const Setting& value) { into = value.number(0, 1); }};
}

Setting::Key text_key(const char* name, std::string& into) {
  return {name, [&into](const Setting& value) { into = value.text(); }};
}

Setting::Key path_key(const char* name, fs::path& into) {
  return {name, [&into](const Setting& value) { into = value.path(); }};
}

// A function is either file.py:function, or a back-end spec under which the Python API serves a live callable.
std::string function_in(const Setting& value) {
  if (is_live_object(value.text())) return value.text();
  if (model_file(value.text()) == value.text())
    value.fail("is '" + value.text() + "'; a Python function is given as file.py:function");
  return value.path();
}

void read_frames(FrameSampling& frames, const Setting& setting) {
  setting.read({{"mode",
                 [&](const Setting& value) {
                   frames.mode = static_cast<FrameSampling::Mode>(value.choice({"clips", "dense", "uniform"}));
                 }},
                integer_key("clip_len", frames.clip_len, 1, 1024),
                integer_key("frame_interval", frames.frame_interval, 1, 1024),
                integer_key("num_clips", frames.num_clips, 1, 1024),
                flag_key("twice_sample", frames.twice_sample),
                {"out_of_bound_opt",
                 [&](const Setting& value) { frames.repeat_last = value.choice({"loop", "repeat_last"}) == 1; }},
                integer_key("sample_range", frames.sample_range, 1),
                integer_key("num_sample_positions", frames.num_sample_positions, 1, 1024),
                text_key("pattern", frames.pattern),
                integer_key("start_index", frames.start_index, 0),
                flag_key("with_offset", frames.with_offset)});
  if (frames.twice_sample &&
      (frames.mode != FrameSampling::Mode::clips || (frames.clip_len > 1 && frames.num_clips == 1)))
    setting.fail(
        "has twice_sample, which mmaction2 defines only in the mode clips, and not for a single clip of several "
        "frames. Use more clips");
  try {
    if (fmt::format(fmt::runtime(frames.pattern), 1) == frames.pattern) throw fmt::format_error("");
  } catch (const fmt::format_error&) {
    setting.fail("needs a pattern with one place for the frame's number, as in 'img_{:05}.jpg'");
  }
}

void read_decoding(Recipe& recipe, const Setting& setting) {
  Decoding& decoding = recipe.decoding;
  const auto take_kind = [&](const Setting& value) {
    decoding.kind = static_cast<Decoding::Kind>(
        1 + value.choice({"boxes", "ssd", "yolov5", "yolov8", "yolox", "detr", "pointpillars"}));
  };
  const auto take_anchors = [&](const Setting& list) {
    decoding.anchors.clear();
    for (const Setting& item : list.items()) {
      const std::vector<double> numbers = item.numbers();
      if (numbers.size() != 4) item.fail("takes [length, width, height, bottom] for each class");
      decoding.anchors.push_back({{numbers[0], numbers[1], numbers[2]}, numbers[3]});
    }
  };
  if (setting.is_scalar()) {
    if (setting.text().find(':') == std::string::npos) return take_kind(setting);
    recipe.decode_function = function_in(setting);
    return;
  }
  setting.read(
      {{"kind", take_kind},
       {"function", [&](const Setting& value) { recipe.decode_function = function_in(value); }},
       text_key("output", decoding.output),
       text_key("scores", decoding.scores),
       text_key("labels", decoding.labels),
       {"box_format",
        [&](const Setting& value) {
          decoding.box_format = static_cast<Decoding::BoxOrder>(value.choice({"xyxy", "yxyx", "cxcywh"}));
        }},
       flag_key("normalized", decoding.normalized),
       share_key("score_threshold", decoding.score_threshold),
       share_key("nms_iou", decoding.nms_iou),
       integer_key("max_boxes", decoding.max_boxes, 1),
       flag_key("across_classes", decoding.across_classes),
       flag_key("multi_label", decoding.multi_label),
       flag_key("clip", decoding.clip),
       {"class_ids", [&](const Setting& value) { decoding.dataset_ids = value.choice({"index", "dataset"}) == 1; }},
       integer_key("first_class", decoding.first_class, 0),
       {"anchors", take_anchors}});
}

void read_pillars(Recipe& recipe, const Setting& setting) {
  PillarGrid& grid = recipe.pillars;
  const auto take_size = [&](const Setting& value) {
    grid.size = value.numbers();
    if (grid.size.size() == 1) grid.size.push_back(grid.size.front());
  };
  setting.read({{"size", take_size},
                {"range", [&](const Setting& value) { grid.range = value.numbers(); }},
                integer_key("max_pillars", grid.max_pillars, 1, 1'000'000),
                integer_key("max_points", grid.max_points, 1, 1000),
                integer_key("point_fields", grid.point_fields, 3, 64),
                integer_key("features", recipe.pillar_features, 3, 70),
                flag_key("camera_view_only", recipe.camera_view_only),
                {"camera_size", [&](const Setting& value) { recipe.camera_size = read_size(value); }}});
}

std::vector<std::string> read_classes(const Setting& setting) {
  if (setting.is_scalar() && is_yaml_path(setting.path())) return ultralytics_classes(Setting::load(setting.path()));
  std::vector<std::string> names;
  if (setting.is_scalar()) {
    for (const Line& line : read_lines(setting.path())) names.emplace_back(trimmed(line.text));
  } else {
    for (const Setting& item : setting.items()) names.push_back(item.text());
  }
  return names;
}

Keys data_keys(Recipe& recipe) {
  return {
      path_key("data", recipe.data),
      path_key("labels", recipe.labels),
      path_key("split", recipe.split),
      path_key("calib", recipe.calibration),
      {"classes", [&](const Setting& value) { recipe.classes = read_classes(value); }},
      {"label_kind",
       [&](const Setting& value) { recipe.label_kind = static_cast<LabelKind>(value.choice({"index", "name"})); }},
      text_key("label_column", recipe.label_column),
      {"label_size",
       [&](const Setting& value) { recipe.label_size = static_cast<LabelSize>(value.choice({"stated", "picture"})); }},
      {"file_order",
       [&](const Setting& value) {
         recipe.file_order = static_cast<FileOrder>(value.choice({"letters", "numbers", "rows"}));
       }},
      integer_key("label_offset", recipe.label_offset, -1000, 1000),
      integer_key("ignore_label", recipe.ignore_label, -1000),
      integer_key("limit", recipe.limit, 1)};
}

Keys text_keys(Recipe& recipe) {
  const auto take_columns = [&](const Setting& list) {
    recipe.text_columns.clear();
    for (const Setting& item : list.items()) recipe.text_columns.push_back(item.text());
    if (recipe.text_columns.size() > 2) list.fail("names more than two columns. Give one, or two for pairs of texts");
  };
  return {{"text_column", take_columns},
          integer_key("max_tokens", recipe.max_tokens, 2),
          {"pooling",
           [&](const Setting& value) {
             recipe.pooling = static_cast<Pooling>(
                 value.choice({"mean", "first", "last", "max", "weighted_mean", "mean_sqrt_length"}));
           }},
          text_key("language", recipe.language)};
}

Keys pipeline_keys(Recipe& recipe) {
  const auto take_preprocess = [&](const Setting& value) {
    recipe.preprocess_function = value.is_scalar() ? function_in(value) : "";
    recipe.transforms = value.is_scalar() ? std::nullopt : std::optional(read_transforms(value));
  };
  const auto take_layout = [&](const Setting& value) {
    const size_t layout = value.choice({"nchw", "nhwc", "ncthw", "nthwc"});
    recipe.channels_last = layout % 2 == 1;
    recipe.time_axis = layout >= 2;
  };
  return {
      {"preprocess", take_preprocess},
      {"layout", take_layout},
      {"channels",
       [&](const Setting& value) { recipe.colors = static_cast<Colors>(value.choice({"rgb", "bgr", "gray"})); }},
      {"exif", [&](const Setting& value) { recipe.apply_exif = value.choice({"ignore", "apply"}) == 1; }},
      {"frames",
       [&](const Setting& value) { read_frames(recipe.frames ? *recipe.frames : recipe.frames.emplace(), value); }},
      {"average", [&](const Setting& value) { recipe.average_probabilities = value.choice({"score", "prob"}) == 1; }},
      {"pillars", [&](const Setting& value) { read_pillars(recipe, value); }},
      {"decode", [&](const Setting& value) { read_decoding(recipe, value); }}};
}

void apply_layer(Recipe& recipe, const Setting& layer) {
  const auto take_version = [](const Setting& value) {
    if (value.text() != "1")
      value.fail("is " + value.text() + ", and this twinrun reads version 1. Use a later release");
  };
  const auto take_backends = [&](const Setting& list) {
    recipe.backends.clear();
    for (const Setting& item : list.items()) recipe.backends.push_back(item.text());
  };
  const auto take_fills = [&](const Setting& map) {
    for (const Setting& entry : map.entries()) recipe.fills[entry.key()] = entry.number(-1e18, 1e18);
  };
  const auto take_top_k = [&](const Setting& list) {
    recipe.top_k = {1};
    for (const Setting& item : list.items()) recipe.top_k.push_back(item.integer(1));
  };
  Keys keys = {{"version", take_version},
               {"preset"},
               {"task", [&](const Setting& value) { recipe.task = static_cast<Task>(value.choice(task_names)); }},
               path_key("model", recipe.model),
               {"backends", take_backends},
               {"fill", take_fills},
               integer_key("batch", recipe.batch, 1, 65536),
               {"top_k", take_top_k},
               text_key("metric", recipe.metric),
               share_key("max_drop", recipe.max_drop),
               {"reference", [&](const Setting& value) { recipe.reference = value.number(0, 1e9); }}};
  for (const Keys& more : {data_keys(recipe), text_keys(recipe), pipeline_keys(recipe)})
    keys.insert(keys.end(), more.begin(), more.end());
  layer.read(keys);
}

const Setting* last_preset(const std::vector<Setting>& layers) {
  const Setting* preset = nullptr;
  for (const Setting& layer : layers) preset = layer.find("preset") != nullptr ? layer.find("preset") : preset;
  return preset;
}

}  // namespace

void apply_settings(Recipe& recipe, const std::vector<Setting>& layers) {
  if (const Setting* preset = last_preset(layers)) apply_layer(recipe, preset_named(*preset));
  for (const Setting& layer : layers) apply_layer(recipe, layer);
}

bool apply_metadata(Recipe& recipe, const std::vector<Setting>& layers, const ModelMetadata& metadata) {
  const Setting* named = last_preset(layers);
  const auto own = preset_for(metadata);
  if (!own ||
      (named != nullptr ? !lowercase(named->text()).starts_with("yolov")
                        : recipe.transforms || !recipe.preprocess_function.empty() || !recipe.decode_function.empty()))
    return false;
  apply_layer(recipe, *own);
  for (const Setting& layer : layers) apply_layer(recipe, layer);
  return true;
}

}  // namespace twinrun
