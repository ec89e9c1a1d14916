#include "repair/examination.h"

#include <algorithm>

#include "checks/engine.h"
#include "diagnosis/investigation.h"
#include "diagnosis/locate/culprits.h"
#include "repair/faults.h"

namespace twinrun::repair {
namespace {

std::unique_ptr<Examination> diagnosed(const std::function<ComparisonSet()>& compare, const CompareOptions& options,
                                       ReproWriter* repro, bool is_changed) {
  const auto start = std::chrono::steady_clock::now();
  auto examination = std::make_unique<Examination>(compare());
  ComparisonSet& set = examination->set;
  for (ComparisonRun& run : set.runs) {
    const auto reading =
        is_changed && run.comparison.verdict == Verdict::match ? read_yardstick(set, run) : std::nullopt;
    if (reading && reading->ratio > policy::farthest_repair_in_yardsticks &&
        reading->error > policy::notable_relative_error)
      examination->far_off = reading;
  }
  const bool has_steps =
      std::ranges::any_of(set.runs, [](const auto& run) { return run.comparison.sequence.has_value(); });
  investigate(set, options, {.locates = has_steps, .repro = repro});
  for (size_t side = 0; side < set.runs.size() && !has_steps; ++side) {
    ComparisonRun& run = set.runs[side];
    for (Fault& fault : faults_of(run, find_culprits(run, repro, options.settings), set.samples)) {
      fault.side = side;
      examination->faults.push_back(std::move(fault));
    }
  }
  check_machines_held(set, start);
  return examination;
}

std::unique_ptr<Examination> examine_on(const fs::path& file, CompareOptions options, const Samples& samples,
                                        bool is_own_reference) {
  options.test_model = file;
  options.layers = false;
  const auto compare = [&] { return compare_sides(open_sides(options), options, samples); };
  auto examination = diagnosed(compare, options, nullptr, true);
  const OwnPrecision own = examination->set.runs.front().precisions.test;
  if (!is_own_reference || examination->verdict() != Verdict::match ||
      (!own.quantized && std::max(own.floats, own.weights) <= Precision::fp32))
    return examination;
  // Below fp32, two files are allowed the rounding of a conversion, and the runtime alone is not.
  options.model = file;
  auto alone = diagnosed(compare, options, nullptr, false);
  return std::move(alone->verdict() == Verdict::match ? examination : alone);
}

}  // namespace

Verdict Examination::verdict() const {
  Verdict worst = Verdict::match;
  for (const ComparisonRun& run : set.runs) worst = std::max(worst, run.comparison.verdict);
  return worst;
}

bool Examination::has_error() const {
  return std::ranges::any_of(set.runs, [](const ComparisonRun& run) { return run.comparison.error.has_value(); });
}

std::unique_ptr<Examination> examine(const CompareOptions& options, ReproWriter* repro) {
  return diagnosed([&] { return compare_sides(options); }, options, repro, false);
}

std::unique_ptr<Examination> examine(const fs::path& file, const CompareOptions& options, const Samples& samples,
                                     const std::vector<Sample>& resized, bool is_own_reference) {
  auto examination = examine_on(file, options, samples, is_own_reference);
  const auto has_nodes = [](const ComparisonRun& run) { return run.plan.outcome_of(CheckKind::nodes) != nullptr; };
  if (examination->verdict() != Verdict::match || std::ranges::none_of(examination->set.runs, has_nodes))
    return examination;
  for (const Sample& sample : resized) {
    Samples one = samples;
    one.sources = {{sample.name, [tensors = sample.tensors] { return tensors; }}};
    if (auto alone = examine_on(file, options, one, is_own_reference); alone->verdict() != Verdict::match) return alone;
  }
  return examination;
}

}  // namespace twinrun::repair
