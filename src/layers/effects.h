// Measures what each layer that is off does to the outputs, and keeps those that matter.
#pragma once

#include "layers/alignment.h"
#include "verdict/padding.h"
#include "verdict/parts.h"

namespace twinrun {

enum class LayerFaultKind {
  wrong,            // It is off by more than its own rounding.
  clipping,         // Its range cuts off a large part of the values.
  wide_range,       // Its range is so wide that its values take few of the levels.
  overflowed_bias,  // Some of its biases did not fit an int32.
  overflow,         // Its result leaves the range of fp16.
};

struct Suspect {
  const LayerPair* layer = nullptr;
  LayerFaultKind kind = LayerFaultKind::wrong;
  Clipping clipping;
  double effect = 0;        // The relative error that this layer alone gives an output.
  double share = 0;         // That error as a share of the output's whole error.
  double width = 0;         // For a wide range: how many times as far as the values it reaches.
  double output_ratio = 0;  // The same as a multiple of the output's noise.
  bool is_harmful = true;   // With it, the reference's outputs come closer to the test side's.
  // Only its bias is off, and not by much. Quantizers correct biases from a few samples, and may miss.
  bool may_be_correction = false;
};

// In each list, those that cost the outputs most come first.
struct Weighing {
  std::vector<Suspect> faults;
  std::vector<Suspect> lesser;  // These move an output too, but by less than the conversion does.
  size_t unweighed = 0;         // More were off than could be measured, or no output could show what they do.
};

// Weighs errors at the outputs of the reference. It holds on to its arguments.
class EffectMeter {
 public:
  // No output's error counts as less than `least_error`.
  EffectMeter(const TracePair& task, const std::vector<LayerPair>& layers, const Rerun& rerun, const Tensors& inputs,
              double least_error = 0);

  // The largest relative error of an output in the test side's trace.
  double output_error() const;
  // The same for these outputs, which have the test side's names.
  double error_of(const Tensors& outputs) const;
  // How far rounding alone moves the reference's outputs.
  double output_noise();
  // Clipping is a fault only with `real_inputs`, since random ones need not lie within any calibrated range.
  Weighing weigh(bool real_inputs);
  // The layers whose ranges reach far beyond their values on all samples, each with what its coarse steps cost. There
  // are none unless those give most of an error that is notable. `peaks` is asked only if this sample leaves a doubt.
  std::vector<Suspect> wide_ranges(const std::function<std::map<std::string, double>()>& peaks);

  // The largest error of an output if the test side computed as the reference does from these layers on. Nothing if
  // weights are applied after them.
  std::optional<double> error_without(const std::vector<Suspect>& suspects);

  // What the rounding and the range of each sound layer cost the outputs.
  std::vector<Suspect> costs();

 private:
  // A tensor at which effects are measured: an output, or the scores behind one that only holds a class.
  struct Observed {
    std::string name;    // In the reference's trace.
    std::string output;  // The test side's name, if it is an output.
    Parts parts;
  };
  using Seen = std::vector<Tensor>;  // One for each of `observed_`.

  void observe(const LayerPair& layer, const std::string& output);
  // The relative error of each part of each observed tensor.
  std::vector<double> errors_between(const Seen& from, const Seen& to) const;
  Seen seen_with(const Tensors& substitutes, const std::optional<Rounding>& rounding = {}) const;
  double share_of(const std::vector<double>& effects) const;
  // Returns the share that all of them have together.
  double measure(std::vector<Suspect>& suspects);

  const TracePair& task_;
  const std::vector<LayerPair>& layers_;
  const Rerun& rerun_;
  Padding padding_;
  std::vector<Observed> observed_;
  Seen expected_;
  Seen got_;
  std::vector<double> whole_errors_;
  double least_error_;
  std::optional<double> noise_;
};

}  // namespace twinrun
