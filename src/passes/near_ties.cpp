#include "passes/near_ties.h"

#include <fmt/format.h>

#include "core/arrays.h"
#include "metrics/statistics.h"
#include "verdict/pairing.h"
#include "verdict/picks.h"

namespace twinrun {
namespace {

// The nearest floats that an output comes from. Empty if there are none.
std::string floats_behind(const Trace& trace, std::string tensor) {
  while (true) {
    const std::vector<std::string>& reads = trace.nodes()[trace.producer(tensor)].reads;
    if (reads.empty()) return "";
    tensor = reads.front();
    if (trace.find(tensor) != nullptr) return tensor;
  }
}

}  // namespace

bool NearTies::are_tied(const Sample& sample, const NamedTensor& expected, const Tensor& got, Precision precision) {
  Tracer& tracer = tracer_ ? *tracer_ : tracer_.emplace(source_, true, settings_);
  const Trace plain = tracer.run(sample.tensors);
  const std::string name =
      plain.find(traced_output(expected.name)) != nullptr ? floats_behind(plain, traced_output(expected.name)) : "";
  const auto axis = name.empty() ? std::nullopt : picked_axis(plain.at(name), expected.tensor);
  if (!axis) return false;
  const Tensor& scores = plain.at(name);
  // Noise that is as large as the scores would excuse any class.
  const double most = policy::chaotic_noise_share_below_fp32 * statistics(scores, scores).reference_peak();
  double peak = 0;
  for (int draw = 0; draw < policy::few_noise_runs; ++draw) {
    const Trace moved =
        tracer.run(sample.tensors, {}, make_rounding(precision, settings_.seed + static_cast<uint64_t>(draw)));
    if (moved.find(name) == nullptr || moved.at(name).shape() != scores.shape()) return false;
    peak = std::max(peak, statistics(scores, moved.at(name)).max_abs_error);
    const std::vector slack(scores.size(), std::min(policy::tie_in_noise * peak, most));
    if (picks_equal_values(scores, slack, *axis, expected.tensor, got)) return true;
  }
  return false;
}

Tensors NearTies::settled(const Sample& sample, const Tensors& expected, Tensors got, const MatchRule& rule) {
  for (const Pair& pair : pair_outputs(names_of(expected), names_of(got), rule.criteria).pairs) {
    const Tensor& right = at(expected, pair.reference);
    const Tensor picked = at(got, pair.test);
    if (is_float(right.dtype()) || right.shape() != picked.shape() ||
        rule.criteria.output_tolerances.contains(pair.reference))
      continue;
    const size_t differing = statistics(right, picked, {.atol = 0}).out_of_bounds;
    counts_[pair.reference].all += right.size();
    try {
      if (differing == 0 || !are_tied(sample, {pair.reference, right}, picked, rule.shown_precision())) continue;
    } catch (const Error& error) {
      if (!error.failure().how.empty()) throw;
      continue;  // The reference shows no scores, as is so with TorchScript.
    }
    counts_[pair.reference].tied += differing;
    put(got, pair.test, astype(right, picked.dtype()));
  }
  return got;
}

std::vector<std::string> NearTies::notes() const {
  std::vector<std::string> notes;
  for (const auto& [name, count] : counts_) {
    if (count.tied > 0)
      notes.push_back(
          fmt::format("In {} of {} places, output '{}' picks another index. The reference's scores for the two tie "
                      "within rounding, "
                      "so either is right.",
                      count.tied, count.all, name));
  }
  return notes;
}

}  // namespace twinrun
