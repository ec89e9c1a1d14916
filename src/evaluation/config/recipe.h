// Everything that says how a dataset goes through a model and is scored. docs/eval.md has each field's key.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "formats/pixels.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

struct Resize {
  // To the size; the short side to it; as large as fits in it.
  enum class Mode { exact, short_side, fit };
  Mode mode = Mode::exact;
  int64_t height = 0;
  int64_t width = 0;
  int64_t longest = 0;  // A limit on the other side, for short_side.
  bool rounds = false;  // The side that follows from the other is rounded, not cut off.
  bool as_pillow = false;
  Filter filter = Filter::bilinear;
};

struct Crop {
  enum class Kind { center, three, ten };
  Kind kind = Kind::center;
  int64_t height = 0;
  int64_t width = 0;
  double fraction = 0;  // Of each side, in place of a size.
  // An odd margin is halved to the even number, and a small picture is padded with black. Else it is halved downwards.
  bool as_torchvision = false;
  bool enlarges = false;  // A small picture is resized to cover the crop.
};

struct Pad {
  enum class Place { center, right_bottom, left_top };
  Place place = Place::center;
  int64_t height = 0;  // Zero: the picture's own.
  int64_t width = 0;
  int64_t multiple = 1;
  std::vector<double> value = {0};
};

// (pixel / divide - mean) / std, in float32.
struct Normalize {
  double divide = 1;
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
};

struct SwapChannels {};

using Step = std::variant<Resize, Crop, Pad, Normalize, SwapChannels>;

// The names are mmaction2's.
struct FrameSampling {
  enum class Mode { clips, dense, uniform };
  Mode mode = Mode::clips;
  int64_t clip_len = 1;
  int64_t frame_interval = 1;
  int64_t num_clips = 1;
  bool twice_sample = false;
  bool repeat_last = false;
  int64_t sample_range = 64;
  int64_t num_sample_positions = 10;
  // For folders of frames.
  std::string pattern = "img_{:05}.jpg";
  int64_t start_index = 1;
  bool with_offset = false;
};

struct BoxStep {
  enum class Kind { nms, clip, min_score, top_k };
  Kind kind = Kind::nms;
  double value = 0;
  bool across_classes = false;
  bool counts_edges = false;  // A side is x2 - x1 + 1 pixels.
};

struct Anchor {
  std::array<double, 3> size{};
  double bottom = 0;
};

struct Decoding {
  enum class Kind { none, boxes, ssd, yolov5, yolov8, yolox, detr, pointpillars };
  // From the model's input back to the picture: by undoing each step, by the picture's size alone, or not at all.
  enum class Mapping { undo, stretch, none };
  Kind kind = Kind::none;
  Mapping mapping = Mapping::undo;
  std::string output;  // The scores, the label map, or the boxes.
  std::string scores;
  std::string labels;
  std::string box_format = "xyxy";
  std::optional<bool> normalized;
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<size_t> max_boxes;
  bool across_classes = false;
  bool multi_label = true;
  std::optional<bool> clip;
  std::optional<std::vector<BoxStep>> steps;  // In place of the settings above.
  std::optional<bool> dataset_ids;            // The model gives the dataset's ids, not places in its list of classes.
  int64_t first_class = 0;
  std::vector<Anchor> anchors = {{{3.9, 1.6, 1.56}, -1.78}, {{0.8, 0.6, 1.73}, -0.6}, {{1.76, 0.6, 1.73}, -0.6}};
};

// Accuracy Checker's folders of clips.
struct ClipSet {
  int64_t clips_per_video = 3;
  int64_t duration = 16;
  int64_t stride = 2;
  std::string subset = "validation";
  size_t most_videos = SIZE_MAX;
};

struct Reference {
  std::string metric;  // Empty: the main one.
  double value = 0;
  // Accuracy Checker's gate, in both directions. With neither, such a reference is only shown.
  std::optional<double> absolute;
  std::optional<double> relative;
};

enum class Task { classification, multi_label, video, detection, lidar, segmentation };
inline const std::vector<std::string> task_names = {"classification", "multi_label", "video",
                                                    "detection",      "lidar",       "segmentation"};

struct Recipe {
  std::optional<Task> task;  // Else it follows from the other fields and from the labels.
  fs::path model;
  std::vector<std::string> backends;
  std::map<std::string, double> fills;
  std::optional<size_t> batch;

  fs::path data;
  fs::path labels;
  fs::path split;
  fs::path calibration;
  std::vector<std::string> classes;
  int64_t label_offset = 0;
  int64_t ignore_label = 255;
  size_t limit = SIZE_MAX;
  std::optional<ClipSet> clip_set;

  Colors colors = Colors::rgb;
  bool apply_exif = true;
  std::optional<std::vector<Step>> steps;
  std::optional<bool> channels_last;
  std::optional<bool> time_axis;  // The model takes whole clips, not frames.
  std::optional<FrameSampling> frames;
  bool average_probabilities = false;
  PillarGrid pillars;
  size_t pillar_features = 0;  // Zero: as the model declares.
  bool camera_view_only = true;
  std::array<int64_t, 2> camera_size = {375, 1242};
  std::string preprocess_function;
  std::string decode_function;
  Decoding decoding;
  // As Accuracy Checker: labels are resized and padded to the input, and void and padding are background.
  bool masks_follow_input = false;

  std::vector<int64_t> top_k = {1, 5};
  size_t coco_max_detections = 100;
  double voc_iou = 0.5;
  bool voc_counts_edges = true;
  std::vector<std::pair<std::string, std::string>> metric_names;  // Shown, then twinrun's. Empty: all, as they are.
  std::string metric;
  std::optional<double> max_drop;
  std::optional<double> reference;
  std::vector<Reference> references;
  std::vector<std::string> notes;
};

}  // namespace twinrun
