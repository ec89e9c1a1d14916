// The configuration of an evaluation, in the form that twinrun's own files and Accuracy Checker's are both read into.
// docs/datasets.md describes the keys.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "formats/pixels.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

struct Resize {
  // `exact` resizes to the given size, and `short_side` resizes the shorter side to it. `fit` makes the picture as
  // large as fits inside it. The last two keep the aspect ratio.
  enum class Mode { exact, short_side, fit };
  Mode mode = Mode::exact;
  int64_t height = 0;
  int64_t width = 0;
  int64_t longest = 0;  // With short_side, an upper limit on the longer side.
  bool rounds = false;  // A side that follows from the aspect ratio is rounded rather than truncated.
  bool as_pillow = false;
  Filter filter = Filter::bilinear;
};

struct Crop {
  enum class Kind { center, three, ten };
  Kind kind = Kind::center;
  int64_t height = 0;
  int64_t width = 0;
  double fraction = 0;  // If set, the crop keeps this fraction of each side, and has no fixed size.
  // If set, half of an odd margin is rounded to the even number, and a picture that is too small is padded with black.
  // Otherwise the half is rounded down.
  bool as_torchvision = false;
  bool enlarges = false;  // A small picture is resized to cover the crop.
};

struct Pad {
  enum class Place { center, right_bottom, left_top };
  Place place = Place::center;
  int64_t height = 0;  // Zero keeps the picture's own size.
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

using PictureTransform = std::variant<Resize, Crop, Pad, Normalize, SwapChannels>;

// How frames are picked from a video. The fields have mmaction2's names.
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

// One transform of postprocessing for detections.
struct BoxTransform {
  enum class Kind { nms, clip, min_score, top_k };
  Kind kind = Kind::nms;
  double value = 0;  // The IoU threshold, the lowest score or the number of boxes, depending on the kind.
  bool across_classes = false;
  bool counts_edges = false;  // A side is x2 - x1 + 1 pixels.
};

struct Anchor {
  std::array<double, 3> size{};
  double bottom = 0;
};

// How a model's outputs are turned into a prediction.
struct Decoding {
  enum class Kind { none, boxes, ssd, yolov5, yolov8, yolox, detr, pointpillars };
  // How boxes are mapped from the model's input back to the picture: by undoing each preprocessing transform, by
  // multiplying with the picture's size, or not at all.
  enum class Mapping { undo, stretch, none };
  enum class BoxOrder { xyxy, yxyx, cxcywh };
  Kind kind = Kind::none;
  Mapping mapping = Mapping::undo;
  std::string output;  // The output that holds the class scores, the label map or the boxes.
  std::string scores;
  std::string labels;
  BoxOrder box_format = BoxOrder::xyxy;
  std::optional<bool> normalized;
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<size_t> max_boxes;
  bool across_classes = false;
  bool multi_label = true;
  std::optional<bool> clip;
  std::optional<std::vector<BoxTransform>>
      transforms;  // If set, these replace the transforms that the settings above imply.
  // The model gives the dataset's class ids rather than indices into its list of classes.
  std::optional<bool> dataset_ids;
  int64_t first_class = 0;
  std::vector<Anchor> anchors = {{{3.9, 1.6, 1.56}, -1.78}, {{0.8, 0.6, 1.73}, -0.6}, {{1.76, 0.6, 1.73}, -0.6}};
};

// How Accuracy Checker cuts clips from folders of frames.
struct ClipSet {
  int64_t clips_per_video = 3;
  int64_t duration = 16;
  int64_t stride = 2;
  std::string subset = "validation";
  size_t most_videos = SIZE_MAX;
};

// The value that a configuration expects for a metric.
struct Reference {
  std::string metric;  // The name under which the metric is shown.
  double value = 0;
  // Accuracy Checker's thresholds, which limit the difference in both directions. With neither, the reference is only
  // shown.
  std::optional<double> absolute;
  std::optional<double> relative;
};

enum class Task {
  classification,
  multi_label,
  video,
  detection,
  lidar,
  segmentation,
  language_model,
  text_classification,
  embedding,
  speech
};
inline const std::vector<std::string> task_names = {
    "classification", "multi_label",         "video",     "detection", "lidar", "segmentation",
    "language_model", "text_classification", "embedding", "speech"};

// Whether the task predicts classes for a whole sample, as opposed to boxes or a class for each pixel.
inline bool predicts_classes(Task task) { return task <= Task::video; }

inline bool takes_text_or_sound(Task task) { return task >= Task::language_model; }

// How the vectors of a text's tokens become one embedding.
enum class Pooling { mean, first, last, max, weighted_mean, mean_sqrt_length };

// What a number among the labels means.
enum class LabelKind { index, name };

// Which pixels box labels are in, where a picture has another size than they state.
enum class LabelSize { stated, picture };

// The order of the samples, for labels that have no paths. `rows` is that of a table, whatever its ids say.
enum class FileOrder { letters, numbers, rows };

// A Recipe says how a dataset is read, preprocessed, run through a model, decoded and scored.
struct Recipe {
  std::optional<Task> task;  // If absent, it is inferred from the other fields and from the labels.
  fs::path model;
  std::vector<std::string> backends;
  std::map<std::string, double> fills;
  std::optional<size_t> batch;

  fs::path data;
  fs::path labels;
  fs::path split;
  fs::path calibration;
  std::vector<std::string> classes;
  std::optional<LabelKind> label_kind;  // It is needed only if the classes have numbers as names.
  std::string label_column;
  std::optional<LabelSize> label_size;
  std::optional<FileOrder> file_order;
  int64_t label_offset = 0;
  int64_t ignore_label = 255;
  size_t limit = SIZE_MAX;
  std::optional<ClipSet> clip_set;

  std::vector<std::string> text_columns;  // One heading, or two for pairs of texts.
  std::optional<size_t> max_tokens;
  std::optional<Pooling> pooling;
  std::string language;  // Of the recordings, as in "en".

  Colors colors = Colors::rgb;
  bool apply_exif = true;
  std::optional<std::vector<PictureTransform>> transforms;
  std::optional<bool> channels_last;
  std::optional<bool> time_axis;  // The model takes whole clips, not frames.
  std::optional<FrameSampling> frames;
  bool average_probabilities = false;
  PillarGrid pillars;
  size_t pillar_features = 0;  // Zero means the number that the model declares.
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
  // Pairs of the name to show and twinrun's own name. If empty, all metrics are shown under their own names.
  std::vector<std::pair<std::string, std::string>> metric_names;
  std::string metric;
  std::optional<double> max_drop;
  std::optional<double> reference;
  std::vector<Reference> references;
  std::vector<std::string> notes;
};

}  // namespace twinrun
