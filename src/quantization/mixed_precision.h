// From the user's files to a level for every node, and to the lowered model.
#pragma once

#include "execution/runner.h"
#include "quantization/files.h"
#include "quantization/search.h"
#include "twinrun/eval.h"

namespace twinrun {

// The nodes that can be set to `usual` one by one: layers for int8, and whatever rounds for fp16.
std::vector<size_t> convertible_nodes(const graph::Model& model, Precision default_level);

// A model, and all that says how it is lowered.
struct MixedPrecisionModel {
  ModelOnBackend side;  // With a graph that is ready to be lowered.
  LevelChoices choices;
  Calibration calibration;
  bool symmetric = false;

  // `choices.usual` is set. Nodes that would leave fp16's range stay fp32, unless they are named.
  graph::PrecisionPlan precision_plan(const Reverted& reverted = {}) const;
  graph::Model model(const Reverted& reverted = {}) const;
  bool converts_any() const;
};

// Throws if the side's model is quantized already.
MixedPrecisionModel prepare_mixed_precision(const ModelOnBackend& side, const LevelFiles& files);

// Throws if a range is missing, and notes if the statistics were taken on another file.
void check_statistics(const Calibration& calibration, const ModelOnBackend& side, const std::set<std::string>& needed,
                      std::vector<std::string>& notes);

bool has_level_files(const LevelFiles& files);

// Lowers models as the files say, each once. It holds on to both arguments.
class ModelConverter {
 public:
  ModelConverter(const LevelFiles& files, std::vector<std::string>& notes) : files_(files), notes_(notes) {}

  // Its label ends in " int8" or " fp16". Nothing unless the side runs an ONNX model.
  std::optional<ModelOnBackend> convert(const ModelOnBackend& side);
  // Throws if no side could be lowered.
  void require_any_converted() const;

 private:
  std::pair<graph::Model, Precision> make(const ModelOnBackend& side);

  const LevelFiles& files_;
  std::vector<std::string>& notes_;
  std::map<fs::path, std::pair<graph::Model, Precision>> converted_;
};

// Appends the converted version of each ONNX model among `sides`. Throws if there is none.
void add_converted_models(std::vector<ModelOnBackend>& sides, const LevelFiles& files, std::vector<std::string>& notes);

}  // namespace twinrun
