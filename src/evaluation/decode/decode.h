// Decodes a model's outputs for one sample into its prediction, which is one tensor:
//   classes       float32 [classes], or int64 [1] from a model that gives only its best class
//   detection     float32 [boxes, 6]: x1 y1 x2 y2 score class, in the picture's pixels
//   lidar         float32 [boxes, 9]: x y z dx dy dz yaw class score
//   segmentation  int16 [height, width], with -1 where the model did not see the picture
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

// A sample's views may span several runs. `runs` holds its rows of each, and their scores are averaged.
Tensor decode_classes(const std::vector<Tensors>& runs, const Recipe& recipe, const Prepared& sample,
                      SampleWarnings& warnings);
Tensor decode_detections(const Tensors& outputs, const Decoding& decoding, const Placement& placement);
Tensor decode_lidar(const Tensors& outputs, const Recipe& recipe);
// `channels_last` is the layout of the model's input.
Tensor decode_label_scores(const Tensors& outputs, const Recipe& recipe, const Placement& placement, bool channels_last,
                           SampleWarnings& warnings);

// Finds an output by its name, or by its index counted from 0. An empty name selects the first. `key` is the
// configuration key that gave the name, for the error message.
const Tensor& pick_output(const Tensors& outputs, const std::string& name, std::string_view key);
const Tensor& main_output(const Tensors& outputs, const Recipe& recipe, SampleWarnings& warnings);

// Reshapes a tensor to float32 [rows, columns], where the last axis gives the columns. Throws if more than one other
// axis has a size other than 1; `wanted` describes the expected shape for that message.
Tensor as_matrix(const Tensor& tensor, std::string_view wanted);
std::string outputs_text(const Tensors& outputs);

}  // namespace twinrun
