// A test model that is right at the size of its export, and wrong at others.
#include <algorithm>
#include <chrono>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/arrays.h"
#include "diagnosis/causes/reruns.h"
#include "diagnosis/causes/variants.h"
#include "execution/call_record.h"
#include "graph/facts.h"
#include "passes/resizing.h"

namespace twinrun {
namespace {

using SearchClock = std::chrono::steady_clock;

// Looks along one dynamic axis for a size at which the test side is right, and tests whether that size was frozen.
class SizeSearch {
 public:
  SizeSearch(CheckRun& check_run, Tensors sample, DynamicAxis axis, SearchClock::time_point deadline)
      : check_run_(check_run),
        sample_(std::move(sample)),
        axis_(std::move(axis)),
        given_(axis_.size_in(sample_)),
        deadline_(deadline) {}

  // Returns the frozen size. Others that are right go to `right`.
  std::optional<int64_t> find(std::set<int64_t>& right) {
    for (const int64_t size : likely_sizes()) {
      if (SearchClock::now() > deadline_ || right.size() == policy::most_right_sizes) break;
      if (outcome_at(size) != VariantOutcome::right || !is_size_alone_to_blame(size)) continue;
      if (takes_another_path(size) || is_isolated(size)) return size;
      right.insert(size);
    }
    return std::nullopt;
  }

  VariantOutcome outcome_at(int64_t size) {
    if (size == given_) return VariantOutcome::wrong;
    if (!outcomes_.contains(size)) outcomes_[size] = outcome_of(resized(sample_, axis_, size));
    return outcomes_.at(size);
  }

 private:
  VariantOutcome outcome_of(const Tensors& inputs) {
    return try_variant(check_run_, check_run_.accumulator.failed_samples().front(), inputs);
  }

  // The sizes that people export with and those that the model holds, nearest first, and then all the small ones.
  std::vector<int64_t> likely_sizes() const {
    std::set<int64_t> likely(policy::usual_export_sizes.begin(), policy::usual_export_sizes.end());
    if (const auto& model = check_run_.test->side().graph) likely.merge(graph::whole_constants(*model));
    size_t elements = 0;
    for (const NamedTensor& input : sample_) elements += input.tensor.size();
    // With a single position, most faults along a sequence cannot show. A batch of 1 is the usual one.
    const int64_t least = axis_.is_batch() ? 1 : 2;
    const int64_t small = axis_.is_batch() ? policy::largest_tried_batch : policy::every_size_tried_up_to;
    const int64_t most = std::max(2 * given_, axis_.is_batch() ? small : policy::usual_export_sizes.back());
    const auto is_unfit = [&](int64_t size) {
      const double growth = std::pow(static_cast<double>(size) / static_cast<double>(given_), changing_axes());
      return size < least || size > most || size == given_ ||
             (growth > 1 && growth * static_cast<double>(elements) > policy::most_resized_elements);
    };
    std::vector<int64_t> sizes(likely.begin(), likely.end());
    std::erase_if(sizes, is_unfit);
    std::ranges::stable_sort(sizes, {}, [&](int64_t size) {
      return std::abs(std::log(static_cast<double>(size) / static_cast<double>(given_)));
    });
    for (int64_t size = small; size >= least; --size) {
      if (!likely.contains(size) && !is_unfit(size)) sizes.push_back(size);
    }
    return sizes;
  }

  // Of one input: 2 for a height and a width that change together.
  double changing_axes() const {
    return static_cast<double>(
        std::ranges::count(axis_.places, axis_.places.front().first, &std::pair<size_t, size_t>::first));
  }

  // A smaller sample may be right only because the values that set off a fault were cut away. So every part of the
  // sample must be right at that size, and its first part must be wrong again when it is made as long as the whole.
  bool is_size_alone_to_blame(int64_t size) {
    if (size > given_) return true;
    const int64_t step = std::max(size, given_ / policy::most_sample_parts);
    for (int64_t first = step; first < given_; first += step) {
      const VariantOutcome outcome = outcome_of(resized(sample_, axis_, size, std::min(first, given_ - size)));
      if (outcome == VariantOutcome::wrong || outcome == VariantOutcome::refused) return false;
    }
    return outcome_of(resized(resized(sample_, axis_, size), axis_, given_)) != VariantOutcome::right;
  }

  // Whether a PyTorch reference makes other calls at the two sizes. Tracing keeps only those that it saw.
  bool takes_another_path(int64_t size) const {
    const ModelOnBackend& reference = check_run_.reference->side();
    const auto trace = reference.backend->capabilities().trace_calls;
    if (!trace) return false;
    Runner runner(reference.with(*trace));
    const auto place = [](const Call& call) { return std::tuple(call.source.file, call.source.line, call.function); };
    return !std::ranges::equal(read_call_record(runner.run(sample_)).calls,
                               read_call_record(runner.run(resized(sample_, axis_, size))).calls, {}, place, place);
  }

  // A fault that begins at some size, or shows at odd sizes only, is no frozen size. So the next smaller size that the
  // reference takes must be wrong, and so must twice the size and the one after that.
  bool is_isolated(int64_t size) {
    if (outcome_at(2 * size) == VariantOutcome::right || outcome_at(2 * size + 1) == VariantOutcome::right)
      return false;
    if (size == 1) return outcome_at(2) == VariantOutcome::refused || keeps_rows_apart();
    for (int64_t smaller = size - 1; smaller >= std::max<int64_t>(size - policy::every_size_tried_up_to, 1);
         --smaller) {
      if (outcome_at(smaller) != VariantOutcome::unknown) return outcome_at(smaller) != VariantOutcome::right;
    }
    return true;
  }

  // A reduction that wrongly covers the batch is right for a batch of 1 too. It shows in a first row that changes when
  // only the second one does.
  bool keeps_rows_apart() {
    const Tensors pair = resized(sample_, axis_, 2);
    Tensors twins = pair;
    for (const auto& [input, axis] : axis_.places) twins[input].tensor = take(pair[input].tensor, axis, {0, 0});
    const Pairing& pairing = check_run_.accumulator.pairing();
    const Tensors expected = check_run_.reference->run(pair);
    const Tensors first = as_reference_names(check_run_.test->run(pair), pairing);
    const Tensors second = as_reference_names(check_run_.test->run(twins), pairing);
    return std::ranges::all_of(check_run_.accumulator.failed_samples().front().failed, [&](const std::string& name) {
      const Tensor& got = at(first, name);
      if (got.shape() != at(expected, name).shape()) return true;
      if (got.shape().empty() || got.shape()[0] != 2 || got.shape() != at(second, name).shape()) return false;
      const MatchRule rule = check_run_.accumulator.rule().for_inner_tensors();
      Noise stated(rule.precision);
      return judge({name, rows_of(got, 0, 1)}, rows_of(at(second, name), 0, 1), stated, rule).passed;
    });
  }

  CheckRun& check_run_;
  Tensors sample_;
  DynamicAxis axis_;
  int64_t given_;
  SearchClock::time_point deadline_;
  std::map<int64_t, VariantOutcome> outcomes_;
};

// The batch comes first. A picture's height and width are mostly frozen together, so they are also tried as one.
std::vector<DynamicAxis> axes_to_search(const CheckRun& check_run, const Tensors& sample) {
  std::vector<DynamicAxis> axes = dynamic_axes(check_run, sample);
  std::erase_if(axes, [&](const DynamicAxis& axis) { return axis.size_in(sample) == 0; });
  const auto others = std::ranges::stable_partition(axes, &DynamicAxis::is_batch);
  if (others.size() == 2 && others[0].places.front().first == others[1].places.front().first) {
    DynamicAxis both{others[0].label + " and " + others[1].label, others[0].places};
    std::ranges::copy(others[1].places, std::back_inserter(both.places));
    axes.insert(others.begin(), both);
  }
  return axes;
}

// Whether the test model is wrong on a runtime that does not optimise too, and not only on the test side's.
bool is_in_the_model(CheckRun& check_run, const Settings& settings) {
  const ModelOnBackend& test = check_run.test->side();
  if (!test.can_cut() || test.backend->capabilities().follows_graph) return true;
  const FailedSample& failure = check_run.accumulator.failed_samples().front();
  Runner plain(on_plain_runtime(test, settings));
  return try_variant(check_run, failure, failure.sample.tensors, &plain) != VariantOutcome::right;
}

}  // namespace

std::optional<ProvedCause> frozen_shape_cause(CheckRun& check_run, std::vector<std::string>& notes,
                                              const Settings& settings) {
  // What is frozen in a file that both sides run is frozen for both.
  if (same_model(check_run.reference->side(), check_run.test->side()) && check_run.test->side().can_cut() &&
      check_run.reference->side().can_cut())
    return std::nullopt;
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  Tensors sample = failures.front().sample.tensors;
  const auto deadline = SearchClock::now() + std::chrono::seconds(policy::size_search_s);
  for (const DynamicAxis& axis : axes_to_search(check_run, sample)) {
    SizeSearch search(check_run, sample, axis, deadline);
    std::set<int64_t> right;
    const auto frozen = search.find(right);
    if (frozen && is_in_the_model(check_run, settings)) {
      return ProvedCause{
          CauseKind::frozen_shape,
          fmt::format("the two sides agree with {} = {}, and differ at {}, so one of them has that size fixed",
                      axis.label, *frozen, axis.size_in(sample)),
          frozen_shape_advice, failed_outputs(failures)};
    }
    if (frozen) right.insert(*frozen);
    if (!right.empty()) {
      notes.push_back(
          fmt::format("The fault depends on the size: the test side is right with {} = {}, and wrong at {}.",
                      axis.label, fmt::join(right, ", "), axis.size_in(sample)));
      break;
    }
    // A single row is faster to try, and is what the model was exported with if its batch is frozen too.
    if (axis.is_batch() && search.outcome_at(1) == VariantOutcome::wrong) sample = resized(sample, axis, 1);
  }
  return std::nullopt;
}

}  // namespace twinrun
