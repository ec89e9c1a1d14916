// Reads the preprocessing, postprocessing and metrics of an Accuracy Checker configuration.
#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "evaluation/config/checker_file.h"
#include "evaluation/config/transform_settings.h"

namespace twinrun {
namespace {

using CheckerKeys = std::vector<Setting::Key>;

std::string type_of(const Setting& component, const std::vector<std::string>& supported) {
  return supported[component.at("type").choice(supported)];
}

bool flag_in(const Setting& component, const char* key, bool otherwise = false) {
  return component.find(key) != nullptr ? component.at(key).flag() : otherwise;
}

template <typename Sized>
CheckerKeys with_size(Sized& transform, CheckerKeys keys) {
  keys.insert(keys.end(),
              {{"type"},
               {"size", [&](const Setting& value) { transform.height = transform.width = read_size(value)[0]; }},
               {"dst_height", [&](const Setting& value) { transform.height = read_size(value)[0]; }},
               {"dst_width", [&](const Setting& value) { transform.width = read_size(value)[0]; }}});
  return keys;
}

// A key for an option of which only one value is supported.
Setting::Key only(const char* key, const char* value) {
  return {key, [value](const Setting& setting) { setting.choice({value}); }};
}

Resize read_checker_resize(const Setting& component) {
  Resize resize{.as_pillow = flag_in(component, "use_pillow")};
  if (const Setting* library = component.find("resize_realization"))
    resize.as_pillow = library->choice({"opencv", "pillow"}) == 1;
  const auto take_mode = [&](const Setting& value) {
    resize.mode = value.choice({"greater", "fit_to_window"}) == 0 ? Resize::Mode::short_side : Resize::Mode::fit;
  };
  component.read(with_size(resize, {{"use_pillow"},
                                    {"resize_realization"},
                                    {"aspect_ratio_scale", take_mode},
                                    {"interpolation", [&](const Setting& value) {
                                       resize.filter = read_filter(value, resize.as_pillow);
                                     }}}));
  if (resize.height == 0 || resize.width == 0) component.fail("has a resize without a size");
  return resize;
}

Crop read_checker_crop(const Setting& component) {
  Crop crop{.as_torchvision = flag_in(component, "use_pillow"), .enlarges = !flag_in(component, "use_pillow")};
  component.read(with_size(crop, {{"use_pillow"}, {"central_fraction", [&](const Setting& value) {
                                                     crop.fraction = value.number(0.01, 1);
                                                   }}}));
  if ((crop.height > 0 && crop.width > 0) == (crop.fraction > 0))
    component.fail("has a crop that needs either a size or a central_fraction");
  return crop;
}

Pad read_padding(const Setting& component, const std::vector<PictureTransform>& before) {
  Pad pad;
  // Padding that gives no size pads to the size of the last resize.
  for (const PictureTransform& transform : before) {
    if (const auto* resize = std::get_if<Resize>(&transform))
      std::tie(pad.height, pad.width) = std::pair(resize->height, resize->width);
  }
  component.read(with_size(pad, {{"stride", [&](const Setting& value) { pad.multiple = read_size(value)[0]; }},
                                 {"pad_value", [&](const Setting& value) { pad.value = read_channel_values(value); }},
                                 {"pad_type", [&](const Setting& value) {
                                    pad.place =
                                        static_cast<Pad::Place>(value.choice({"center", "right_bottom", "left_top"}));
                                  }}}));
  return pad;
}

void read_box_transform(Decoding& decoding, const Setting& component, const std::string& type) {
  std::vector<BoxTransform>& transforms = *decoding.transforms;
  if (type == "nms") {
    BoxTransform nms{BoxTransform::Kind::nms, 0.5, true, flag_in(component, "include_boundaries", true)};
    component.read({{"type"},
                    {"include_boundaries"},
                    {"overlap", [&](const Setting& value) { nms.value = value.number(0, 1); }},
                    {"keep_top_k", [&](const Setting& value) {
                       transforms.push_back({BoxTransform::Kind::top_k, value.number(1, 1e9)});
                     }}});
    transforms.push_back(nms);
  } else if (type == "clip_boxes") {
    component.read({{"type"}, only("apply_to", "prediction")});
    transforms.push_back({BoxTransform::Kind::clip});
  } else if (type == "filter") {
    component.read(
        {{"type"},
         only("apply_to", "prediction"),
         {"remove_filtered"},
         {"min_confidence",
          [&](const Setting& value) { transforms.push_back({BoxTransform::Kind::min_score, value.number(0, 1)}); }},
         {"top_k",
          [&](const Setting& value) { transforms.push_back({BoxTransform::Kind::top_k, value.number(1, 1e9)}); }}});
  } else {
    const auto is_geometric = [](const BoxTransform& transform) {
      return transform.kind == BoxTransform::Kind::nms || transform.kind == BoxTransform::Kind::clip;
    };
    if (std::ranges::any_of(transforms, is_geometric))
      component.fail("resizes the boxes after nms or clip_boxes, which is not supported. Put it first");
    const bool plain = type == "resize_prediction_boxes";
    // The size of a faster_rcnn_postprocessing_resize is ignored, as it is in Accuracy Checker.
    component.read(plain ? CheckerKeys{{"type"}, {"rescale"}, {"unpadding"}}
                         : CheckerKeys{{"type"}, {"rescale"}, {"size"}, {"dst_height"}, {"dst_width"}});
    decoding.normalized = !flag_in(component, "rescale");
    decoding.mapping = plain && *decoding.normalized && !flag_in(component, "unpadding") ? Decoding::Mapping::stretch
                                                                                         : Decoding::Mapping::undo;
  }
}

// Reads one of the three transforms that together bring a label map to the size of the model's input.
void read_mask_transform(Recipe& recipe, const Setting& component, const std::string& type) {
  if (type == "encode_segmentation_mask") {
    component.read({{"type"}, only("apply_to", "annotation")});
  } else if (type == "crop_or_pad") {
    Pad size;
    component.read(with_size(size, {}));
    const auto is_alike = [&](const PictureTransform& transform) {
      const auto* pad = std::get_if<Pad>(&transform);
      return pad != nullptr && pad->height == size.height && pad->width == size.width &&
             pad->place == Pad::Place::center;
    };
    if (std::ranges::none_of(*recipe.transforms, is_alike))
      component.fail("has a crop_or_pad, which is supported only where a padding has the same size");
  } else {
    component.read({{"type"}, {"apply_to"}, {"to_dst_image_size"}});
    recipe.masks_follow_input = component.at("apply_to").choice({"prediction", "annotation"}) == 1;
    if (recipe.masks_follow_input != flag_in(component, "to_dst_image_size"))
      component.fail(
          "has a resize_segmentation_mask, which is supported for the prediction, or with to_dst_image_size for the "
          "annotation");
  }
}

std::string coco_metric(Recipe& recipe, const Setting& component, bool is_first) {
  const Setting* most = component.find("max_detections");
  const auto count = static_cast<size_t>(most != nullptr                                   ? most->integer(1, 100)
                                         : component.at("type").text() == "coco_precision" ? 20
                                                                                           : 100);
  if (!is_first && count != recipe.coco_max_detections)
    component.fail("has two values of max_detections, which is not supported");
  recipe.coco_max_detections = count;
  const Setting* threshold = component.find("threshold");
  if (threshold == nullptr) return "AP";
  std::vector<std::optional<double>> parts;
  for (const std::string& part : split(threshold->text(), ":")) parts.push_back(parse_double(part));
  if (parts == decltype(parts){0.5, 0.05, 0.95}) return "AP";
  if (parts.size() != 1 || (parts[0] != 0.5 && parts[0] != 0.75))
    threshold->fail("is supported as 0.5, 0.75 or 0.5:0.05:0.95");
  return parts[0] == 0.5 ? "AP50" : "AP75";
}

void add_metric(Recipe& recipe, const Setting& component, const std::string& shown, const std::string& metric) {
  recipe.metric_names.emplace_back(shown, metric);
  const Setting* value = component.find("reference");
  if (value != nullptr && value->is_map())
    value = value->find(shown) != nullptr                    ? value->find(shown)
            : metric == "video_accuracy" || metric == "top1" ? nullptr
                                                             : value->find("mean");
  if (value == nullptr && (component.find("abs_threshold") != nullptr || component.find("rel_threshold") != nullptr))
    component.fail("has a threshold, and no reference for " + shown + ". Give `reference` as one number");
  if (value == nullptr) return;
  Reference& reference = recipe.references.emplace_back(shown, value->number(0, 1));
  if (const Setting* bound = component.find("abs_threshold")) reference.absolute = bound->number(0, 1e9);
  if (const Setting* bound = component.find("rel_threshold")) reference.relative = bound->number(0, 1e9);
}

}  // namespace

void read_checker_preprocessing(Recipe& recipe, const Setting& list) {
  std::vector<PictureTransform>& transforms = *recipe.transforms;
  for (const Setting& component : list.items()) {
    const std::string type =
        type_of(component, {"resize", "crop", "padding", "normalization", "bgr_to_rgb", "rgb_to_bgr"});
    if (type == "resize") {
      const Resize resize = read_checker_resize(component);
      transforms.emplace_back(resize);
      // Accuracy Checker's OpenCV resize returns floats. An empty Normalize converts to float here too, so that later
      // transforms do not round.
      if (!resize.as_pillow) transforms.emplace_back(Normalize{});
    } else if (type == "crop") {
      transforms.emplace_back(read_checker_crop(component));
    } else if (type == "padding") {
      transforms.emplace_back(read_padding(component, transforms));
    } else if (type == "normalization") {
      Normalize normalize;
      component.read({{"type"},
                      {"mean", [&](const Setting& value) { normalize.mean = read_channel_values(value); }},
                      {"std", [&](const Setting& value) { normalize.std = read_channel_values(value, true); }}});
      transforms.emplace_back(normalize);
    } else {
      component.read({{"type"}});
      transforms.emplace_back(SwapChannels{});
    }
  }
}

void read_checker_postprocessing(Recipe& recipe, const Setting& list) {
  for (const Setting& component : list.items()) {
    if (recipe.task == Task::detection) {
      read_box_transform(recipe.decoding, component,
                         type_of(component, {"resize_prediction_boxes", "faster_rcnn_postprocessing_resize", "nms",
                                             "clip_boxes", "filter"}));
    } else if (recipe.task == Task::segmentation) {
      read_mask_transform(recipe, component,
                          type_of(component, {"resize_segmentation_mask", "crop_or_pad", "encode_segmentation_mask"}));
    } else {
      component.at("type").fail("is '" + component.at("type").text() + "'; no postprocessing of classes is supported");
    }
  }
}

void read_checker_metrics(Recipe& recipe, const Setting& list) {
  bool has_coco = false;
  for (const Setting& component : list.items()) {
    const std::string type = type_of(
        component, recipe.task == Task::detection
                       ? std::vector<std::string>{"map", "coco_precision", "coco_orig_precision"}
                   : recipe.task == Task::segmentation ? std::vector<std::string>{"mean_iou", "segmentation_accuracy"}
                   : recipe.task == Task::video        ? std::vector<std::string>{"accuracy", "clip_accuracy"}
                                                       : std::vector<std::string>{"accuracy"});
    const std::string shown = component.find("name") != nullptr ? component.at("name").text() : type;
    CheckerKeys keys = {{"type"}, {"name"}, {"reference"}, {"abs_threshold"}, {"rel_threshold"}, {"presenter"}};
    if (type == "accuracy") {
      recipe.top_k.push_back(component.find("top_k") != nullptr ? component.at("top_k").integer(1) : 1);
      add_metric(recipe, component, shown, fmt::format("top{}", recipe.top_k.back()));
      keys.push_back({"top_k"});
    } else if (type == "clip_accuracy") {
      add_metric(recipe, component, "clip_accuracy", "top1");
      add_metric(recipe, component, "video_accuracy", "video_accuracy");
    } else if (type == "map") {
      const Setting* integral = component.find("integral");
      add_metric(recipe, component, shown,
                 integral != nullptr && integral->choice({"max", "11point"}) == 1 ? "mAP11" : "mAP");
      keys.insert(keys.end(),
                  {{"integral"},
                   only("ignore_difficult", "true"),
                   {"overlap_threshold", [&](const Setting& value) { recipe.voc_iou = value.number(0.01, 1); }},
                   {"include_boundaries", [&](const Setting& value) { recipe.voc_counts_edges = value.flag(); }}});
    } else if (type.starts_with("coco")) {
      add_metric(recipe, component, shown, coco_metric(recipe, component, !std::exchange(has_coco, true)));
      keys.insert(keys.end(), {{"max_detections"}, {"threshold"}});
    } else {
      add_metric(recipe, component, shown, type == "mean_iou" ? "mIoU" : "pixel_accuracy");
      keys.push_back({"use_argmax"});  // Ignored: the output's shape tells a label map from scores.
    }
    component.read(keys);
  }
}

}  // namespace twinrun
