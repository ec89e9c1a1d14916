#include "diagnosis/locate/runtime_search.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/prober.h"
#include "diagnosis/locate/reasons.h"
#include "diagnosis/locate/shrink.h"
#include "execution/flattened.h"
#include "graph/describe.h"
#include "graph/operators.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using graph::NodeSet;

// The words that open the detail of a culprit of this search.
std::string detail_opening(CulpritKind kind, bool is_each_right) {
  const std::string alone = is_each_right ? " (each is right alone)" : "";
  switch (kind) {
    case CulpritKind::node: return "Wrong alone, on the reference's own inputs";
    case CulpritKind::fused: return "Wrong only when fused" + alone;
    case CulpritKind::group: return "Wrong together" + alone;
    default: return "Error builds up over these nodes" + alone;
  }
}

// Shrinks the model to a smallest set of nodes that fails, takes that set out, and repeats while the rest still fails.
class RuntimeSearch {
 public:
  RuntimeSearch(const RuntimeSearchTask& task, const Settings& settings)
      : task_(task),
        settings_(settings),
        prober_(task.reference, task.test, task.samples, task.rule, settings),
        remaining_(graph::live_nodes(model())) {}

  Findings run() {
    bool failing = task_.known_to_fail || prober_.fails(remaining_);
    for (size_t round = 0; failing && round < policy::most_search_rounds && !drifts_; ++round) {
      const NodeSet group = shrink(remaining_, [&](const NodeSet& nodes) { return prober_.fails(nodes); });
      if (group.empty()) break;
      examine(group);
      if (group.size() == 1 && ++faults_by_op_[node(group[0]).op] == policy::faults_that_implicate_operator)
        examine_all_of_op(node(group[0]).op);
      drifts_ = drifts_ || faults_by_op_.size() > policy::most_faulty_operators;
      failing = !drifts_ && !remaining_.empty() && prober_.fails(remaining_);
    }
    await_effect();
    return conclude(failing);
  }

 private:
  const graph::Model& model() const { return prober_.model(); }
  const graph::Node& node(size_t index) const { return model().nodes()[index]; }

  // Probes each remaining node of this operator alone, which is far cheaper than a round of the search for each.
  void examine_all_of_op(const std::string& op) {
    for (const size_t index : NodeSet(remaining_)) {
      if (node(index).op == op && prober_.fails({index})) examine({index});
    }
  }

  bool overflows_fp16(const std::string& tensor) const {
    const Tensor* value = find(prober_.values(), tensor);
    if (value == nullptr || !is_float(value->dtype())) return false;
    return statistics(*value, *value).reference_peak() > largest_fp16;
  }

  CulpritKind kind_of(const NodeSet& group, const Replay& replay) {
    if (group.size() == 1) return CulpritKind::node;
    if (group.size() > policy::largest_culprit_group) return CulpritKind::drift;
    // A runtime cannot fuse nodes across a tensor that is exposed as an output.
    std::vector<std::string> inner;
    for (const size_t index : group) std::ranges::copy(node(index).outputs, std::back_inserter(inner));
    const auto exposed = prober_.probe(group, inner);
    if (exposed && !exposed->fails() && exposed->ratio * policy::fusion_cure_factor < replay.ratio)
      return CulpritKind::fused;
    const bool barely_fails = replay.ratio < policy::largest_drift_in_limits * replay.rule.limit();
    return group.size() > policy::largest_group_never_drift && barely_fails ? CulpritKind::drift : CulpritKind::group;
  }

  void await_effect() {
    if (effect_.valid()) found_.back().culprit.output_noise_ratio = effect_.get();
  }

  // Records a failing group as a culprit, and takes it out of the search.
  void examine(const NodeSet& group) {
    // The search takes a cut that cannot run for one that is right, and does not try every node of a group alone.
    bool is_each_right = group.size() > 1 && group.size() <= policy::largest_culprit_group;
    for (size_t i = 0; is_each_right && i < group.size(); ++i) {
      const auto alone = prober_.probe({group[i]});
      if (alone && alone->fails()) return examine({group[i]});
      is_each_right = alone.has_value();
    }
    std::erase_if(remaining_, [&](size_t index) { return std::ranges::binary_search(group, index); });
    const auto replay = prober_.probe(group);
    if (!replay) return;
    await_effect();
    effect_ = prober_.effect(*replay, *task_.perturber, task_.measured);
    // Nodes that only move values may make the ties, and are right to.
    const bool is_tie = std::all_of(group.begin(), group.end() - 1,
                                    [&](size_t index) { return graph::only_rearranges(node(index)); }) &&
                        picks_another_of_equals(model(), group.back(), prober_.values(), *replay);
    const CulpritKind kind = is_tie ? CulpritKind::node : kind_of(group, *replay);
    Culprit culprit{.noise_ratio = replay->ratio};
    for (const size_t index : is_tie ? NodeSet{group.back()} : group) {
      culprit.nodes.push_back(node(index).name);
      culprit.descriptions.push_back(graph::describe(model(), index, prober_.values()));
    }
    culprit.detail = fmt::format("{}: {}.", detail_opening(kind, is_each_right), join(replay->symptoms(), "; "));
    if (is_tie) {
      culprit.detail = fmt::format(
          "Among equal values it picks another than the reference does: {}. ONNX breaks such ties by their place.",
          join(replay->symptoms(), "; "));
    }
    drifts_ = drifts_ || kind == CulpritKind::drift;
    // A kernel's fault shows in every node that has its operator and attributes.
    std::string key = operators_of(model(), group);
    for (const size_t index : group) key += fmt::format("{}", graph::effective_attributes(model(), index));
    found_.push_back({.kind = kind,
                      .culprit = culprit,
                      .replay = prober_.narrowed(*replay),
                      .side = task_.test,
                      .fault_keys = {key}});

    // The nodes that read a value which has overflowed only pass the error on, so they are not searched.
    const auto overflows = [&](const NamedTensor& output) { return overflows_fp16(output.name); };
    if (task_.rule.precision <= Precision::fp16 && std::ranges::any_of(replay->expected, overflows)) {
      std::erase_if(remaining_, [&](size_t index) {
        return std::ranges::any_of(node(index).reads, [&](const auto& read) { return overflows_fp16(read); });
      });
    }
  }

  // Merges all the culprits into one of the kind `drift`.
  Findings as_drift(const std::string& reason) const {
    Finding merged = found_.front();
    merged.kind = CulpritKind::drift;
    for (size_t i = 1; i < found_.size(); ++i) {
      std::ranges::copy(found_[i].culprit.nodes, std::back_inserter(merged.culprit.nodes));
      std::ranges::copy(found_[i].culprit.descriptions, std::back_inserter(merged.culprit.descriptions));
    }
    if (found_.size() > 1)
      merged.culprit.detail = "These are the ones that were probed; the reproducer is of the first.";
    return {LocationAnswer::drift, "The error is drift, spread over many nodes: " + reason, prober_.probes(), {merged}};
  }

  Findings conclude(bool still_failing) {
    sort_worst_first(found_);
    if (found_.empty()) {
      const std::string why = prober_.refusal().empty()
                                  ? "the difference does not survive in any cut of the model, not even the whole of it"
                                  : "a cut of the model could not be run: " + prober_.refusal();
      return {task_.known_to_fail || !prober_.refusal().empty() ? LocationAnswer::inconclusive : LocationAnswer::none,
              "Inconclusive: " + why + ".", prober_.probes()};
    }
    if (faults_by_op_.size() > policy::most_faulty_operators)
      return as_drift("many kinds of operator are each off, as when a runtime computes at a lower precision.");
    const auto is_harmless = [&](const Finding& each) {
      return each.culprit.output_noise_ratio <= policy::harmless_culprit_share * task_.rule.limit();
    };
    if (std::ranges::all_of(found_, is_harmless) && !drifts_) {
      if (!task_.known_to_fail) return {LocationAnswer::none, "", prober_.probes()};
      if (found_.size() > 1) return as_drift("several are off by more than rounding, and none is enough alone.");
    }
    const auto harmless = static_cast<size_t>(std::ranges::count_if(found_, is_harmless));
    std::vector<std::string> remarks;
    if (harmless < found_.size() && harmless > 0) {
      std::erase_if(found_, is_harmless);
      remarks.push_back(fmt::format("{} more differ from the reference, too little to reach the outputs.", harmless));
    }
    if (found_.front().kind == CulpritKind::drift)
      return {LocationAnswer::drift, "The error is drift, spread over many nodes.", prober_.probes(), found_};
    if (still_failing)
      remarks.emplace_back("The rest of the model still differs, so there are more culprits than these.");
    Findings findings{LocationAnswer::found, join(remarks, " "), prober_.probes()};
    for (Finding& finding : found_) {
      for (Finding& inner : inside_bodies(std::move(finding), findings.probes))
        add_finding(findings.found, std::move(inner));
    }
    return findings;
  }

  // If the culprit has an If or a Loop, the search starts again on the nodes that those run.
  std::vector<Finding> inside_bodies(Finding outer, size_t& probes) const {
    if (!outer.replay) return {outer};
    const Flattened flat = flattened(task_.reference.with(outer.replay->model), outer.replay->inputs);
    if (flat.paths.empty()) return {outer};
    const RuntimeSearchTask task{.reference = flat.side,
                                 .test = task_.test.with(flat.side.onnx()),
                                 .perturber = std::make_shared<Perturber>(flat.side, flat.side, settings_),
                                 .samples = {outer.replay->inputs},
                                 .rule = task_.rule.for_inner_tensors()};
    Findings inner = locate_in_runtime(task, settings_);
    probes += inner.probes;
    if (inner.answer == LocationAnswer::none)
      outer.culprit.detail += "\nThe nodes of its body are right when they stand in the main graph.";
    if (inner.answer != LocationAnswer::found) return {outer};
    if (inner.found.size() == 1) inner.found.front().culprit.output_noise_ratio = outer.culprit.output_noise_ratio;
    return inner.found;
  }

  const RuntimeSearchTask& task_;
  const Settings& settings_;
  Prober prober_;
  NodeSet remaining_;                           // The nodes that are not yet accounted for.
  std::map<std::string, size_t> faults_by_op_;  // How many rounds ended on a single node of each operator.
  std::vector<Finding> found_;
  bool drifts_ = false;
  // The last culprit's effect on the model's outputs, which is computed while the search goes on.
  std::future<double> effect_;
};

}  // namespace

Findings locate_in_runtime(const RuntimeSearchTask& task, const Settings& settings) {
  return RuntimeSearch(task, settings).run();
}

}  // namespace twinrun
