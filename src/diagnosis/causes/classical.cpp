// What differs in converted tree models: a branch that rounding picks, and labels that are strings.
#include "graph/classical.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/reruns.h"
#include "execution/partial_run.h"
#include "execution/tensor_recorder.h"
#include "graph/cut.h"

namespace twinrun {
namespace {

// A feature of one row, and the thresholds that are within rounding of it.
struct NearThreshold {
  size_t column = 0;
  double value = 0;
  double lowest = 0;
  double highest = 0;
};

// Moves such features across their thresholds in the side that has the trees, to see if it then gives the other's rows.
class ThresholdSearch {
 public:
  ThresholdSearch(const CheckRun& check_run, bool in_test, size_t node)
      : check_run_(check_run),
        in_test_(in_test),
        side_((in_test ? check_run.test : check_run.reference)->side()),
        trees_(side_.onnx().nodes()[node]),
        thresholds_(graph::tree_thresholds(side_.onnx(), node)) {}

  bool explains(const FailedSample& failure) {
    const Tensors values = TensorRecorder(side_).run(failure.sample.tensors);
    const Tensor& features = at(values, trees_.inputs.at(0));
    if (features.shape().size() != 2) return false;
    const Tensors& wanted = in_test_ ? failure.reference : failure.test;
    std::map<size_t, std::vector<NearThreshold>> open;
    for (const std::string& name : failure.failed) {
      const Shape& shape = at(failure.reference, name).shape();
      if (shape.empty() || shape[0] != features.shape()[0] || shape != at(failure.test, name).shape()) return false;
    }
    const std::vector<double> reach = reach_of_rounding(features);
    for (size_t row = 0; std::cmp_less(row, features.shape()[0]); ++row) {
      if (rows_agree(failure, failure.reference, failure.test, row)) continue;
      open[row] = near_thresholds(features, row, reach);
      if (open[row].empty()) return false;
      if (rows_++ == 0) example_ = {row, open[row].front()};
    }
    for (unsigned upward = 0; !open.empty() && upward < 1U << policy::most_features_on_thresholds; ++upward) {
      const Tensors outputs = run_with(moved(features, open, upward), values, failure);
      std::erase_if(open, [&](const auto& entry) { return rows_agree(failure, wanted, outputs, entry.first); });
    }
    return open.empty() && rows_ > 0;
  }

  std::string evidence() const {
    const auto& [row, near] = example_;
    return fmt::format(
        "a feature lies on a tree's threshold in each of the rows that differ ({}), so rounding, or < against <=, "
        "picks "
        "the branch; on its other side the rows agree. In row {}, feature {} is {:.9g} and the threshold is {:.9g}",
        rows_, row, near.column, near.value, near.lowest);
  }

 private:
  // A scaler before the trees leaves errors of the size of the column's largest values, even near zero.
  static std::vector<double> reach_of_rounding(const Tensor& features) {
    std::vector<double> reach(static_cast<size_t>(features.shape()[1]));
    const double share = policy::tree_threshold_in_roundings * rounding_unit(Precision::fp32);
    for (size_t i = 0; i < features.size(); ++i) {
      const double size = std::abs(item(features, i));
      if (std::isfinite(size)) reach[i % reach.size()] = std::max(reach[i % reach.size()], share * size);
    }
    return reach;
  }

  std::vector<NearThreshold> near_thresholds(const Tensor& features, size_t row,
                                             const std::vector<double>& reach) const {
    std::vector<NearThreshold> found;
    for (const auto& [column, thresholds] : thresholds_) {
      if (column >= reach.size()) continue;
      NearThreshold near{column, item(features, row * reach.size() + column), INFINITY, -INFINITY};
      for (const double threshold : thresholds) {
        if (!(std::abs(threshold - near.value) <= reach[column])) continue;
        near.lowest = std::min(near.lowest, threshold);
        near.highest = std::max(near.highest, threshold);
      }
      // A whole number that equals a whole threshold was not rounded. The threshold or the comparison is wrong.
      const bool is_exact =
          near.value == std::round(near.value) && near.lowest == near.value && near.highest == near.value;
      if (near.lowest <= near.highest && !is_exact) found.push_back(near);
    }
    return found;
  }

  // Bit i of `upward` says on which side of its thresholds a row's feature number i goes.
  static Tensor moved(const Tensor& features, const std::map<size_t, std::vector<NearThreshold>>& rows,
                      unsigned upward) {
    std::vector<double> values = to_doubles(features);
    for (const auto& [row, nears] : rows) {
      for (size_t i = 0; const NearThreshold& near : nears) {
        const bool goes_up = (upward >> i++ % policy::most_features_on_thresholds & 1) != 0;
        values[row * static_cast<size_t>(features.shape()[1]) + near.column] =
            std::nextafter(static_cast<float>(goes_up ? near.highest : near.lowest), goes_up ? INFINITY : -INFINITY);
      }
    }
    return from_doubles(features.dtype(), features.shape(), values);
  }

  // The failed outputs, under the reference's names.
  Tensors run_with(const Tensor& features, const Tensors& values, const FailedSample& failure) const {
    Pairing pairing = check_run_.accumulator.pairing();
    std::erase_if(pairing.pairs,
                  [&](const Pair& pair) { return std::ranges::count(failure.failed, pair.reference) == 0; });
    std::vector<std::string> names;
    for (Pair& pair : pairing.pairs) names.push_back(pair.test = in_test_ ? pair.test : pair.reference);
    return as_reference_names(run_from(side_, {{trees_.inputs[0], features}}, values, names), pairing);
  }

  // The measured noise is of no use here, since it flips branches itself.
  bool rows_agree(const FailedSample& failure, const Tensors& a, const Tensors& b, size_t row) const {
    const MatchRule rule{std::max(check_run_.accumulator.rule().precision, Precision::fp32)};
    return std::ranges::all_of(failure.failed, [&](const std::string& name) {
      Noise stated(rule.precision);
      return judge({name, rows_of(at(a, name), row, 1)}, rows_of(at(b, name), row, 1), stated, rule).passed;
    });
  }

  const CheckRun& check_run_;
  bool in_test_;
  ModelOnBackend side_;
  graph::Node trees_;
  std::map<size_t, std::vector<double>> thresholds_;
  size_t rows_ = 0;
  std::pair<size_t, NearThreshold> example_;
};

}  // namespace

std::optional<ProvedCause> tree_threshold_cause(CheckRun& check_run) {
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  for (const bool in_test : {true, false}) {
    const ModelOnBackend& side = (in_test ? check_run.test : check_run.reference)->side();
    for (const size_t node : side.can_cut() ? graph::live_nodes(side.onnx()) : graph::NodeSet{}) {
      if (!graph::is_tree_ensemble(side.onnx().nodes()[node])) continue;
      ThresholdSearch search(check_run, in_test, node);
      if (!std::ranges::all_of(failures, [&](const FailedSample& each) { return search.explains(each); })) continue;
      return ProvedCause{CauseKind::tree_threshold, search.evidence(),
                         "Give both sides features of one type: train on float32, or convert the model with double "
                         "inputs. Cast to float32 after any scaler.",
                         failed_outputs(failures), side.onnx().nodes()[node].name};
    }
  }
  return std::nullopt;
}

std::vector<std::string> differing_labels(const CheckRun& check_run) {
  std::map<double, std::string> labels;
  for (const Runner* runner : {check_run.reference.get(), check_run.test.get()}) {
    const auto& model = runner->side().graph;
    if (!model || std::ranges::count(model->nodes(), "CategoryMapper", &graph::Node::op) == 0) continue;
    for (const std::string& label : graph::string_labels(*model))
      labels[static_cast<double>(graph::label_code(label))] = label;
  }
  const auto text_of = [&](double code) { return labels.contains(code) ? "'" + labels[code] + "'" : "another label"; };
  const FailedSample& failure = check_run.accumulator.failed_samples().front();
  std::vector<std::string> lines;
  for (const std::string& name : labels.empty() ? std::vector<std::string>{} : failure.failed) {
    const std::vector<double> expected = to_doubles(at(failure.reference, name));
    const std::vector<double> got = to_doubles(at(failure.test, name));
    const auto [theirs, ours] = std::ranges::mismatch(expected, got);
    if (theirs == expected.end() || ours == got.end() || (!labels.contains(*theirs) && !labels.contains(*ours)))
      continue;
    lines.push_back(
        fmt::format("Output '{}' holds strings, and its figures are those of their hashes. Element {} is {} where the "
                    "reference has {}.",
                    name, ours - got.begin(), text_of(*ours), text_of(*theirs)));
  }
  return lines;
}

}  // namespace twinrun
