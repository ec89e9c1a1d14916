// A test side that is right without padding, and wrong with it.
#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "data/seeded.h"
#include "diagnosis/causes/reruns.h"
#include "diagnosis/causes/variants.h"

namespace twinrun {
namespace {

// A sample with a mask of zeros and ones.
class PaddedSample {
 public:
  PaddedSample(Tensors inputs, size_t mask) : inputs_(std::move(inputs)), mask_(mask) {
    // PyTorch's key_padding_mask marks the padding, and all the others mark what is kept.
    kept_ = lowercase(inputs_[mask].name).find("pad") == std::string::npos ? 1 : 0;
  }

  bool is_padded() const {
    const std::vector<double> values = to_doubles(mask());
    const auto kept = std::ranges::count(values, kept_);
    return kept > 0 && kept < std::ssize(values) && kept + std::ranges::count(values, 1 - kept_) == std::ssize(values);
  }

  Tensors unpadded() const {
    Tensors inputs = inputs_;
    inputs[mask_].tensor = from_doubles(mask().dtype(), mask().shape(), std::vector(mask().size(), kept_));
    return inputs;
  }

  // Moves each row's padding to one end, in every input that has the mask's rows and positions.
  Tensors padded_on(bool left) const {
    const auto length = static_cast<size_t>(mask().shape()[1]);
    std::vector<int64_t> order(mask().size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t first = 0; first < order.size(); first += length) {
      std::ranges::stable_partition(std::span(order).subspan(first, length), [&](int64_t at) {
        return (item(mask(), static_cast<size_t>(at)) == kept_) != left;
      });
    }
    Tensors inputs = inputs_;
    for (auto& [name, tensor] : inputs) {
      const Shape shape = tensor.shape();
      if (shape.size() < 2 || Shape(shape.begin(), shape.begin() + 2) != mask().shape()) continue;
      const Shape flat = {std::ssize(order), static_cast<int64_t>(axis_view(shape, 1).inner)};
      tensor = take(tensor.reshape(flat), 0, order).reshape(shape);
    }
    return inputs;
  }

 private:
  const Tensor& mask() const { return inputs_[mask_].tensor; }

  Tensors inputs_;
  size_t mask_;
  double kept_;
};

std::optional<ProvedCause> cause_in_mask(CheckRun& check_run, size_t mask) {
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  const auto is_cured_by = [&](const std::function<Tensors(const PaddedSample&)>& change) {
    return std::ranges::all_of(failures, [&](const FailedSample& each) {
      const PaddedSample sample(each.sample.tensors, mask);
      return sample.is_padded() && try_variant(check_run, each, change(sample)) == VariantOutcome::right;
    });
  };
  // Padding on the other side alone would prove nothing, since it may just cover the positions that are wrong.
  if (!is_cured_by(&PaddedSample::unpadded)) return std::nullopt;
  const std::string& name = failures.front().sample.tensors[mask].name;
  for (const bool left : {false, true}) {
    if (!is_cured_by([&](const PaddedSample& sample) { return sample.padded_on(left); })) continue;
    const char* side = left ? "left" : "right";
    return ProvedCause{
        CauseKind::padding,
        fmt::format("the test side is right without padding in '{}', and with it on the {}, but not as it is here",
                    name, side),
        fmt::format("Pad on the {}. Or look for a step that takes the mask for a length, as fused attention may.",
                    side),
        failed_outputs(failures)};
  }
  return ProvedCause{
      CauseKind::padding,
      fmt::format("the test side is right without padding in '{}', and wrong with it on either side", name),
      "Run each row alone, at its own length. Or look for a mask that is ignored, or was fixed at export.",
      failed_outputs(failures)};
}

}  // namespace

std::optional<ProvedCause> padding_cause(CheckRun& check_run) {
  const Tensors& inputs = check_run.accumulator.failed_samples().front().sample.tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (auto cause = is_padding_mask(inputs[i]) ? cause_in_mask(check_run, i) : std::nullopt) return cause;
  }
  return std::nullopt;
}

}  // namespace twinrun
