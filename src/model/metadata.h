// What Ultralytics' checkpoints and exports say about themselves.
#pragma once

#include <array>
#include <memory>

#include "formats/yaml.h"
#include "graph/model.h"

namespace twinrun {

struct ModelMetadata {
  // What the first output holds: each anchor's box and scores; the best of those, from a head that needs no NMS; or
  // what NMS has kept.
  enum class Head { raw, end_to_end, nms };

  std::string task;  // As in "detect", "segment" or "classify".
  std::vector<std::string> classes;
  std::array<int64_t, 2> size{};  // Of a picture: its height and its width.
  int64_t channels = 3;
  int64_t batch = 1;
  Head head = Head::raw;
  bool is_checkpoint = false;
  bool is_transformer = false;  // RT-DETR, whose output has another form.
  // Those of Ultralytics' predict, unless the export has NMS of its own.
  double score_threshold = 0.25;
  double nms_iou = 0.7;
  size_t max_boxes = 300;
  bool across_classes = false;

  // Whether the first output's boxes are upright, and can be decoded.
  bool has_boxes() const { return (task == "detect" || task == "segment" || task == "pose") && !is_transformer; }
};

// Null if the model has none. No code of the file's is run. `graph` saves reading an ONNX model again.
std::shared_ptr<const ModelMetadata> read_metadata(const fs::path& model,
                                                   const std::optional<graph::Model>& graph = {});

// The `names` of such metadata, or of a data.yaml.
std::vector<std::string> ultralytics_classes(const Setting& file);

}  // namespace twinrun
