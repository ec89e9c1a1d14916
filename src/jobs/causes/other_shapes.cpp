#include "jobs/causes/other_shapes.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "data/binding.h"

namespace twinrun {
namespace {

// Axes that must change together: those of one name, and the unnamed first axes, which are the batch.
using AxisGroups = std::map<std::string, std::vector<std::pair<size_t, size_t>>>;

AxisGroups dynamic_axes(const std::vector<Port>& ports) {
  AxisGroups groups;
  for (size_t input = 0; input < ports.size(); ++input) {
    const std::vector<Axis> axes = ports[input].axes.value_or(std::vector<Axis>{});
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].size < 0)
        groups[axes[axis].name.empty() ? fmt::format("axis {}", axis) : "'" + axes[axis].name + "'"].emplace_back(input,
                                                                                                                  axis);
    }
  }
  return groups;
}

// Doubling keeps a size divisible by whatever stride divided it. The new half must not repeat the old, or rows that
// are mixed up would still look right.
Tensor doubled(const Tensor& tensor, size_t axis) {
  const int64_t length = tensor.shape()[axis];
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < 2 * length; ++i) indices.push_back(i < length ? i : 2 * length - 1 - i);
  Tensor longer = take(tensor, axis, indices);
  const AxisView view = axis_view(longer.shape(), axis);
  const size_t half = view.length / 2 * view.inner * item_size(tensor.dtype());
  for (size_t outer = 0; outer < view.outer && view.inner > 1 && half > 0; ++outer) {
    std::byte* second = longer.mutable_data() + (2 * outer + 1) * half;
    std::rotate(second, second + item_size(tensor.dtype()), second + half);
  }
  return longer;
}

}  // namespace

void check_other_shapes(Entry& entry, const Samples& samples, const Settings& settings) {
  Comparison& comparison = entry.comparison;
  if (comparison.verdict != Verdict::match) return;
  const Trial& base = entry.trial("full_precision") != nullptr ? *entry.trial("full_precision") : entry.trials.front();
  const auto signature = base.test->signature() ? base.test->signature() : base.reference->signature();
  const AxisGroups groups = dynamic_axes(signature ? signature->ports : std::vector<Port>{});
  if (groups.empty() || !signature) {
    comparison.notes.emplace_back("--vary-shapes found no dynamic axis on the test side, so no other size was tried.");
    return;
  }
  const Sample first = samples.at(0);
  Trial& trial =
      entry.trials.emplace_back(base.reference, base.test, base.perturber, Tally("other_shapes", base.tally.rule()));
  std::vector<std::string> refusals;
  std::vector<std::string> frozen;
  for (const auto& [label, axes] : groups) {
    report_progress(settings.progress, "Trying other sizes");
    Sample sample{fmt::format("{} with {} doubled", first.name, label), first.tensors};
    const Tensors in_port_order = adapt(first.tensors, signature->ports, base.test->side().model);
    for (const auto& [input, axis] : axes) {
      const auto named = std::ranges::find(sample.tensors, in_port_order[input].name, &NamedTensor::name);
      Tensor& tensor = (named != sample.tensors.end() ? *named : sample.tensors.at(input)).tensor;
      tensor = doubled(tensor, axis);
    }
    bool reference_ran = false;
    try {
      const Tensors expected = trial.reference->run(sample.tensors);
      reference_ran = true;
      Noise noise(trial.tally.rule().precision, *trial.perturber, sample.tensors);
      noise.set_reference(expected);
      trial.tally.add(0, sample, expected, trial.test->run(sample.tensors), noise);
      if (std::ranges::any_of(trial.tally.evidence(),
                              [&](const Evidence& each) { return each.sample.name == sample.name; })) {
        frozen.push_back(fmt::format("it differs with {} doubled", label));
      }
    } catch (const Error& error) {
      (reference_ran ? frozen : refusals).push_back(fmt::format("it fails with {} doubled: {}", label, error.what()));
    }
  }
  Check check = trial.tally.is_empty()
                    ? Check{.name = "other_shapes", .precision = trial.tally.rule().shown_precision()}
                    : trial.tally.finish();
  if (!frozen.empty()) {
    check.verdict = Verdict::mismatch;
    comparison.causes.push_back({"frozen_shape", "the test side is right at the given sizes, but " + join(frozen, "; "),
                                 "Export with that axis dynamic, and look for len(), int() or .item() on a size, which "
                                 "tracing turns into a constant."});
  } else if (!refusals.empty()) {
    check.verdict = std::max(check.verdict, Verdict::inconclusive);
    check.reason = "The reference cannot take every size that is declared dynamic; " + join(refusals, "; ");
  }
  comparison.checks.push_back(check);
  comparison.verdict = check.verdict;
}

}  // namespace twinrun
