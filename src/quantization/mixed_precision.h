// Assigns a precision to every node from the levels and statistics, and builds the converted model.
#pragma once

#include "execution/runner.h"
#include "quantization/files.h"
#include "quantization/search.h"
#include "twinrun/eval.h"

namespace twinrun {

// The nodes whose precision can be chosen one by one. For fp16 these are the nodes that round their results; otherwise
// they are the weighted layers.
std::vector<size_t> convertible_nodes(const graph::Model& model, Precision default_level);

// A float model together with everything that decides how it is converted to int8 or fp16.
struct MixedPrecisionModel {
  ModelOnBackend side;  // Its graph has been through prepare_for_quantization().
  LevelChoices choices;
  Calibration calibration;
  bool symmetric = false;

  // `choices.default_level` must be set. A node that would leave fp16's range stays in fp32, unless the levels name it.
  graph::PrecisionPlan precision_plan(const Reverted& reverted = {}) const;
  graph::Model model(const Reverted& reverted = {}) const;
  bool converts_any() const;
};

// Whether int8 is to be symmetric: because the user says so, or because the back end takes no other.
bool is_symmetric(const ModelOnBackend& side, const LevelFiles& files);

// Prepares the side's graph for conversion, and reads the files. Throws if the model is quantized already.
MixedPrecisionModel prepare_mixed_precision(const ModelOnBackend& side, const LevelFiles& files);

// Throws if a range is missing, and notes if the statistics were taken on another file.
void check_statistics(const Calibration& calibration, const ModelOnBackend& side, const std::set<std::string>& needed,
                      std::vector<std::string>& notes);

// Whether a statistics or levels file was given. Throws if --symmetric was given without one.
bool has_level_files(const LevelFiles& files);

// A ModelConverter converts models as the levels and statistics files say, and converts each model file only once. The
// constructor's arguments must outlive it.
class ModelConverter {
 public:
  ModelConverter(const LevelFiles& files, std::vector<std::string>& notes) : files_(files), notes_(notes) {}

  // Returns the converted model on the same back end, with " int8" or " fp16" added to its label. Returns nothing if
  // the side does not run an ONNX model.
  std::optional<ModelOnBackend> convert(const ModelOnBackend& side);
  // Throws if no model has been converted.
  void require_any_converted() const;

 private:
  std::pair<graph::Model, Precision> make(const ModelOnBackend& side);

  const LevelFiles& files_;
  std::vector<std::string>& notes_;
  // By the model's file, and by whether its int8 is symmetric.
  std::map<std::pair<fs::path, bool>, std::pair<graph::Model, Precision>> converted_;
};

// Appends the converted version of each ONNX model among `sides`. Throws if there is none.
void add_converted_models(std::vector<ModelOnBackend>& sides, const LevelFiles& files, std::vector<std::string>& notes);

}  // namespace twinrun
