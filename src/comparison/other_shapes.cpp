#include "comparison/other_shapes.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/progress.h"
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

std::vector<Port> ports_of(const CheckRun& base) {
  const auto signature = base.test->signature() ? base.test->signature() : base.reference->signature();
  return signature ? signature->ports : std::vector<Port>{};
}

void try_sizes(ComparisonRun& run, const Sample& first, const AxisGroups& groups, bool is_asked,
               const Settings& settings) {
  Comparison& comparison = run.comparison;
  const CheckRun& base = run.most_precise_run();
  const std::vector<Port> ports = ports_of(base);
  CheckRun& check_run = run.check_runs.emplace_back(base.reference, base.test, base.perturber,
                                                    CheckAccumulator(CheckKind::other_shapes, base.accumulator.rule()));
  std::vector<std::string> refusals;
  std::vector<std::string> frozen;
  for (const auto& [label, axes] : groups) {
    report_progress(settings.progress, "Trying other sizes");
    Sample sample{fmt::format("{} with {} doubled", first.name, label), first.tensors};
    const Tensors in_port_order = adapt(first.tensors, ports, base.test->side().model);
    for (const auto& [input, axis] : axes) {
      const auto named = std::ranges::find(sample.tensors, in_port_order[input].name, &NamedTensor::name);
      Tensor& tensor = (named != sample.tensors.end() ? *named : sample.tensors.at(input)).tensor;
      tensor = doubled(tensor, axis);
    }
    bool reference_ran = false;
    try {
      const Tensors expected = check_run.reference->run(sample.tensors);
      reference_ran = true;
      Noise noise(check_run.accumulator.rule().precision, *check_run.perturber, sample.tensors);
      noise.set_reference(expected);
      check_run.accumulator.add(0, sample, expected, check_run.test->run(sample.tensors), noise);
      if (std::ranges::any_of(check_run.accumulator.failed_samples(),
                              [&](const FailedSample& each) { return each.sample.name == sample.name; })) {
        frozen.push_back(fmt::format("it differs with {} doubled", label));
      }
    } catch (const Error& error) {
      const std::string text = fmt::format("it fails with {} doubled: {}", label, error.what());
      // A runtime may take only the sizes that it was prepared for, which is no fault of a model that both sides share.
      if (!is_asked && reference_ran && run.precisions.same_model) {
        comparison.notes.push_back("The test side was checked with a batch of 1 only, as " + text);
      } else {
        (reference_ran ? frozen : refusals).push_back(text);
      }
    }
  }
  if (!is_asked && frozen.empty()) return;
  Check check = check_run.accumulator.is_empty() ? Check{.name = to_string(CheckKind::other_shapes),
                                                         .precision = check_run.accumulator.rule().shown_precision()}
                                                 : check_run.accumulator.finish();
  if (!frozen.empty()) {
    check.verdict = Verdict::mismatch;
    run.add_cause({CauseKind::frozen_shape, "the test side is right at the given sizes, but " + join(frozen, "; "),
                   "Export with that axis dynamic, and look for len(), int() or .item() on a size, which "
                   "tracing turns into a constant."});
  } else if (!refusals.empty()) {
    check.verdict = std::max(check.verdict, Verdict::inconclusive);
    check.reason = "The reference cannot take every size that is declared dynamic; " + join(refusals, "; ");
  }
  comparison.checks.push_back(check);
  comparison.verdict = check.verdict;
  if (comparison.verdict != Verdict::match) comparison.resolution.reset();
}

}  // namespace

void check_other_shapes(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  if (run.comparison.verdict != Verdict::match) return;
  const AxisGroups groups = dynamic_axes(ports_of(run.most_precise_run()));
  if (groups.empty()) {
    run.comparison.notes.emplace_back(
        "--vary-shapes found no dynamic axis on the test side, so no other size was tried.");
    return;
  }
  try_sizes(run, samples.at(0), groups, true, settings);
}

void check_larger_batch(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  if (run.comparison.verdict != Verdict::match) return;
  const CheckRun& base = run.most_precise_run();
  const std::vector<Port> ports = ports_of(base);
  AxisGroups groups = dynamic_axes(ports);
  if (groups.empty()) return;
  const Sample first = samples.at(0);
  const Tensors inputs = adapt(first.tensors, ports, base.test->side().model);
  std::erase_if(groups, [&](const auto& group) {
    return std::ranges::none_of(group.second, [&](const std::pair<size_t, size_t>& place) {
      return place.second == 0 && inputs[place.first].tensor.shape().at(0) == 1;
    });
  });
  if (!groups.empty()) try_sizes(run, first, groups, false, settings);
}

}  // namespace twinrun
