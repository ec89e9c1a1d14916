#include "evaluation/config/presets.h"

#include <fmt/format.h>

namespace twinrun {
namespace {

constexpr const char* imagenet_colors =
    "normalize: {divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}";

std::string video(const char* frames, const char* crop, const char* average) {
  return fmt::format(
      "frames: {{{}}}\naverage: {}\npreprocess:\n- resize: {{short: 256, library: opencv, round: true}}\n- {}\n"
      "- normalize: {{mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}}",
      frames, average, crop);
}

std::vector<std::pair<std::string, std::string>> presets() {
  const std::string yolo = "\npreprocess: [letterbox: 640, normalize: {divide: 255}]";
  return {
      {"imagenet", fmt::format("preprocess:\n- resize: {{short: 256, library: pillow}}\n- center_crop: {{size: 224, "
                               "library: torchvision}}\n- {}",
                               imagenet_colors)},
      // TSN's head averages all frames before its softmax, so the scores are averaged rather than the probabilities.
      {"tsn", video("clip_len: 1, num_clips: 25", "ten_crop: 224", "score")},
      {"tsm", video("clip_len: 1, num_clips: 8, twice_sample: true", "three_crop: 256", "prob")},
      {"i3d", video("clip_len: 32, frame_interval: 2, num_clips: 10", "three_crop: 256", "prob")},
      {"slowonly", video("clip_len: 4, frame_interval: 16, num_clips: 10", "three_crop: 256", "prob")},
      {"slowfast", video("clip_len: 32, frame_interval: 2, num_clips: 10", "three_crop: 256", "prob")},
      {"detr", fmt::format("decode: detr\npreprocess:\n- resize: {{short: 800, longest: 1333, library: pillow}}\n- {}",
                           imagenet_colors)},
      {"yolov5", "decode: yolov5" + yolo},
      {"yolov8", "decode: yolov8" + yolo},
      {"yolox",
       "decode: yolox\nchannels: bgr\npreprocess:\n- resize: {fit: 640, library: opencv}\n- pad: {size: 640, place: "
       "right_bottom, value: 114}"},
      {"pointpillars",
       "decode: pointpillars\npillars: {size: 0.16, range: [0, -39.68, -3, 69.12, 39.68, 1], max_pillars: 40000, "
       "max_points: 32}"}};
}

}  // namespace

std::optional<Setting> preset_for(const ModelMetadata& metadata) {
  const auto [height, width] = metadata.size;
  std::string text = metadata.channels == 1 ? "channels: gray\n" : "";
  if (metadata.task == "classify") {
    text += fmt::format(
        "preprocess:\n- resize: {{short: {}, library: pillow}}\n- center_crop: {{size: [{}, {}], library: "
        "torchvision}}\n- normalize: {{divide: 255}}",
        std::max(height, width), height, width);
  } else if (metadata.task == "detect" && metadata.has_boxes()) {
    text +=
        fmt::format("decode: {}\npreprocess: [letterbox: [{}, {}], normalize: {{divide: 255}}]",
                    metadata.head == ModelMetadata::Head::raw ? "yolov8" : "{kind: boxes, clip: true}", height, width);
  } else {
    return std::nullopt;
  }
  return Setting::parse(text, "the model's metadata", "");
}

Setting preset_named(const Setting& name) {
  const auto all = presets();
  std::vector<std::string> names;
  for (const auto& each : all) names.push_back(each.first);
  const auto& [chosen, text] = all[name.choice(names)];
  return Setting::parse(text, "the preset " + chosen, "");
}

}  // namespace twinrun
