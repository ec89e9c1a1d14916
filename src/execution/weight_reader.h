// Reads the weights of a loaded model, whatever its format, and runs it on others.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/weights.h"
#include "execution/runner.h"

namespace twinrun {

// Whether the side's file, or its runtime, shows its weights.
bool shows_weights(const ModelOnBackend& side);

// Holds one layer's weights at a time, so that a model of any size can be gone through.
class WeightReader {
 public:
  // The runner must outlive it. A model that is code, or that branches, shows the layers that these inputs reach.
  WeightReader(Runner& runner, Tensors inputs, const Settings& settings);

  const std::vector<WeightedLayer>& layers() const { return layers_; }
  // Nothing if they are in a form that is not read.
  std::optional<LayerWeights> read(size_t layer);
  // Only for a layer that has a shape. What belongs to each row is that of the part's rows.
  std::optional<LayerWeights> read(size_t layer, const WeightPart& part);

  // The outputs for each of the inputs, when some layers have other values or another bias. Only PyTorch, an ONNX
  // model and an IR can do that. Throws if one of the layers cannot.
  std::vector<Tensors> run_with(const std::map<size_t, LayerWeights>& others, const std::vector<Tensors>& inputs);

 private:
  Runner& runner() { return own_runner_ ? *own_runner_ : *runner_; }

  Runner* runner_;
  std::optional<Runner> own_runner_;
  ModelOnBackend side_;
  Tensors inputs_;
  std::vector<size_t> nodes_;  // Of an ONNX model's layers.
  std::vector<WeightedLayer> layers_;
};

}  // namespace twinrun
