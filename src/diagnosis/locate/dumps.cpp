#include "diagnosis/locate/dumps.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "comparison/saved_run.h"
#include "core/fail.h"
#include "core/text.h"
#include "diagnosis/locate/traced.h"

namespace twinrun {
namespace {

Tensors dump_at(const fs::path& path, const DiffOptions& options) {
  Tensors tensors = with_default_names(read_dump(path, options.dtype.value_or(DType::float32)));
  if (tensors.size() < 2) fail_input("{} holds one tensor, and --layers needs several. Leave it out", path.string());
  return tensors;
}

// In the layout that brings it nearest to the reference's.
NamedTensor laid_out_like(const NamedTensor& reference, const NamedTensor& test) {
  if (reference.tensor.size() != test.tensor.size() || reference.tensor.shape() == test.tensor.shape()) return test;
  Tensors choices;
  for (const AxisOrder& order : axis_orders(test.tensor.shape(), reference.tensor.shape()))
    choices.push_back({test.name, order.applied_to(test.tensor)});
  return *std::ranges::min_element(
      choices, {}, [&](const NamedTensor& each) { return statistics(reference.tensor, each.tensor).error_squares; });
}

// A dump does not say which tensors are outputs, so a match needs a partner for all of the shorter one.
std::optional<Check> unpaired_check(const std::vector<Layer>& layers, size_t reference_count, Precision precision) {
  std::vector<std::string> unpaired;
  std::set<std::string> partners;
  for (const Layer& layer : layers) {
    if (layer.noise_ratio && layer.status == "ok") {
      partners.insert(layer.nodes.back());
    } else {
      unpaired.push_back(layer.node);
    }
  }
  if (unpaired.empty() || partners.size() >= reference_count) return std::nullopt;
  return Check{.name = to_string(CheckKind::nodes),
               .verdict = Verdict::inconclusive,
               .reason = fmt::format(
                   "The last tensors agree, but the reference has none that equals {}. Those may be steps that it "
                   "takes in another way, or other outputs that are wrong. Leave out what is no output, or compare the "
                   "outputs alone.",
                   quoted_list(unpaired)),
               .precision = precision};
}

}  // namespace

Comparison compare_dumps(const DiffOptions& options) {
  const Tensors theirs = dump_at(options.reference, options);
  const Tensors ours = dump_at(options.test, options);
  const Tensors expected = {theirs.back()};
  const Tensors got = {laid_out_like(theirs.back(), ours.back())};
  Precisions precisions;
  for (const Tensors* side : {&theirs, &ours}) {
    for (const NamedTensor& each : *side)
      precisions.test.floats = std::max(precisions.test.floats, precision_of(each.tensor.dtype()));
  }
  const MatchRule rule = precisions.rule(options.criteria, std::nullopt);
  CheckAccumulator accumulator(CheckKind::as_configured, rule);
  Noise stated(rule.precision);
  accumulator.add(0, {.name = "the last tensors"}, expected, got, stated);

  const LayerTrace reference = trace_of_layers({expected, theirs});
  const LayerTrace test = trace_of_layers({got, ours});
  const TraceReport report = report_on_saved_traces({reference, test, accumulator.pairing().pairs, rule});
  Comparison comparison{
      .reference = {.name = options.reference}, .test = {.name = options.test}, .layers = report.layers};
  add_check(comparison, accumulator);
  comparison.notes.emplace_back(
      "The last tensor of each dump is taken as its output. Saved tensors are held against a stated bound.");
  if (accumulator.failed_samples().empty()) {
    if (const auto check = unpaired_check(report.layers, theirs.size(), rule.precision))
      comparison.checks.push_back(*check);
  }
  conclude(comparison, Scope::tensors, precisions, {}, options.criteria, 1);
  if (comparison.verdict != Verdict::mismatch || report.faults.empty()) return comparison;
  const Findings findings = findings_of(report);
  comparison.location = to_result(findings);
  for (const Finding& finding : findings.found) comparison.culprits.push_back(to_result(finding));
  return comparison;
}

}  // namespace twinrun
