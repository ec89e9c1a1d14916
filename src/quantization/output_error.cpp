#include "quantization/output_error.h"

#include <algorithm>

#include "metrics/statistics.h"

namespace twinrun {
namespace {

std::vector<Tensors> inputs_within(const Feeder& feeder, std::vector<size_t> samples, size_t input_bytes) {
  constexpr size_t fewest_samples = 4;
  size_t bytes = 1;
  feeder.for_each({samples.front()}, [&](const Feed& feed) {
    for (const NamedTensor& named : feed.inputs) bytes += named.tensor.nbytes();
  });
  samples.resize(
      std::min(samples.size(), std::clamp<size_t>(input_bytes / bytes, fewest_samples, feeder.most_held_samples())));
  std::vector<Tensors> inputs;
  feeder.for_each(samples, [&](const Feed& feed) { inputs.push_back(feed.inputs); });
  return inputs;
}

}  // namespace

OutputErrorMeter::OutputErrorMeter(ModelOnBackend side, std::vector<Tensors> inputs)
    : side_(std::move(side)), inputs_(std::move(inputs)), outputs_(Runner(side_).run_all(inputs_)) {}

OutputErrorMeter::OutputErrorMeter(ModelOnBackend side, const Feeder& feeder, std::vector<size_t> samples,
                                   size_t input_bytes)
    : OutputErrorMeter(std::move(side), inputs_within(feeder, std::move(samples), input_bytes)) {}

double OutputErrorMeter::error_of(const graph::Model& changed) const {
  const std::vector<Tensors> outputs = Runner(side_.with(changed)).run_all(inputs_);
  double squares = 0;
  size_t count = 0;
  for (size_t run = 0; run < outputs.size(); ++run) {
    for (size_t i = 0; i < outputs_[run].size(); ++i, ++count) {
      const Tensor& before = outputs_[run][i].tensor;
      const Tensor& after = outputs[run].at(i).tensor;
      const Statistics difference =
          before.shape() == after.shape() ? statistics(before, after) : Statistics{.nonfinite_unequal = 1};
      squares += difference.nonfinite_unequal > 0 ? 1 : std::pow(std::fmin(difference.relative_l2(), 1), 2);
    }
  }
  return std::sqrt(squares / static_cast<double>(std::max<size_t>(count, 1)));
}

}  // namespace twinrun
