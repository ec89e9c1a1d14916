#include "diagnosis/locate/one_model.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/prober.h"
#include "diagnosis/locate/shrink.h"
#include "graph/describe.h"

namespace twinrun {
namespace {

using graph::NodeSet;

constexpr size_t most_searches = 12;
// So many kinds of operator are not each wrong by themselves; the runtime is less precise throughout.
constexpr size_t most_faulty_kinds = 4;

class RuntimeSearch {
 public:
  RuntimeSearch(const OneModel& task, const Settings& settings)
      : task_(task),
        prober_(task.reference, task.test, task.samples, task.rule, settings),
        open_(graph::live_nodes(model())) {}

  Findings run() {
    bool failing = task_.known_to_fail || prober_.fails(open_);
    for (size_t round = 0; failing && round < most_searches && !drifts_; ++round) {
      const NodeSet group = shrink(open_, [&](const NodeSet& nodes) { return prober_.fails(nodes); });
      if (group.empty()) break;
      examine(group);
      if (group.size() == 1 && ++singles_[node(group[0]).op] == 2) examine_all_of_kind(node(group[0]).op);
      drifts_ = drifts_ || singles_.size() > most_faulty_kinds;
      failing = !drifts_ && !open_.empty() && prober_.fails(open_);
    }
    await_effect();
    return conclude(failing);
  }

 private:
  const graph::Model& model() const { return prober_.model(); }
  const graph::Node& node(size_t index) const { return model().nodes()[index]; }

  // A kernel that is wrong twice is probably wrong everywhere, and a probe of one node is the cheapest there is.
  void examine_all_of_kind(const std::string& op) {
    for (const size_t index : NodeSet(open_)) {
      if (node(index).op == op && prober_.fails({index})) examine({index});
    }
  }

  bool passes_fp16(const std::string& tensor) const {
    const Tensor* value = find(prober_.values(), tensor);
    if (value == nullptr || !is_float(value->dtype())) return false;
    return statistics(*value, *value).reference_peak() > largest_fp16;
  }

  std::string kind_of(const NodeSet& group, const Replay& replay) {
    if (group.size() == 1) return "node";
    std::vector<std::string> inner;
    for (const size_t index : group) std::ranges::copy(node(index).outputs, std::back_inserter(inner));
    const auto exposed = group.size() <= largest_group ? prober_.probe(group, inner) : std::nullopt;
    if (exposed && !exposed->fails() && exposed->ratio * 3 < replay.ratio) return "fused";
    return group.size() > 4 && (group.size() > largest_group || replay.ratio < 3 * replay.rule.limit()) ? "drift"
                                                                                                        : "group";
  }

  void await_effect() {
    if (effect_.valid()) found_.back().culprit.output_noise_ratio = effect_.get();
  }

  void examine(const NodeSet& group) {
    std::erase_if(open_, [&](size_t index) { return std::ranges::binary_search(group, index); });
    const auto replay = prober_.probe(group);
    if (!replay) return;
    await_effect();
    effect_ = prober_.effect(*replay, *task_.perturber, task_.measured);
    Culprit culprit{.kind = kind_of(group, *replay), .noise_ratio = replay->ratio};
    for (const size_t index : group) {
      culprit.nodes.push_back(node(index).name);
      culprit.descriptions.push_back(graph::describe(model(), index, prober_.values()));
    }
    const std::map<std::string, std::string> openings = {
        {"node", "Wrong alone, on the reference's own inputs"},
        {"fused", "Wrong only when fused (each is right alone)"},
        {"group", "Wrong together (each is right alone)"},
        {"drift", "Error builds up over these nodes; none is wrong alone"}};
    culprit.detail = fmt::format("{}: {}.", openings.at(culprit.kind), join(replay->symptoms(), "; "));
    drifts_ = drifts_ || culprit.kind == "drift";
    found_.push_back({culprit, prober_.narrowed(*replay), task_.test});

    // The nodes that read a value which has overflowed only pass the damage on.
    const auto overflows = [&](const NamedTensor& output) { return passes_fp16(output.name); };
    if (task_.rule.precision <= Precision::fp16 && std::ranges::any_of(replay->expected, overflows)) {
      std::erase_if(open_, [&](size_t index) {
        return std::ranges::any_of(node(index).reads, [&](const auto& read) { return passes_fp16(read); });
      });
    }
  }

  Findings as_drift(const std::string& reason) const {
    Finding merged = found_.front();
    merged.culprit.kind = "drift";
    for (size_t i = 1; i < found_.size(); ++i) {
      std::ranges::copy(found_[i].culprit.nodes, std::back_inserter(merged.culprit.nodes));
      std::ranges::copy(found_[i].culprit.descriptions, std::back_inserter(merged.culprit.descriptions));
    }
    if (found_.size() > 1)
      merged.culprit.detail = "These are the ones that were probed; the reproducer is of the first.";
    return {{"drift", "The error is drift, spread over many nodes: " + reason, prober_.probes()}, {merged}};
  }

  Findings conclude(bool still_failing) {
    std::ranges::stable_sort(found_, std::greater(),
                             [](const Finding& each) { return each.culprit.output_noise_ratio; });
    if (found_.empty()) {
      const std::string why = prober_.refusal().empty()
                                  ? "the difference does not survive in any cut of the model, not even the whole of it"
                                  : "a cut of the model could not be run: " + prober_.refusal();
      return {{task_.known_to_fail || !prober_.refusal().empty() ? "inconclusive" : "none",
               "Inconclusive: " + why + ".", prober_.probes()}};
    }
    if (singles_.size() > most_faulty_kinds)
      return as_drift("many kinds of operator are each off, as when a runtime computes at a lower precision.");
    // A kernel may approximate, and be off by more than rounding, without that ever reaching an output.
    const auto is_harmless = [&](const Finding& each) {
      return each.culprit.output_noise_ratio <= task_.rule.limit() / 2;
    };
    if (std::ranges::all_of(found_, is_harmless) && !drifts_) {
      if (!task_.known_to_fail) return {{"none", "", prober_.probes()}};
      if (found_.size() > 1) return as_drift("several are off by more than rounding, and none is enough alone.");
    }
    const auto harmless = static_cast<size_t>(std::ranges::count_if(found_, is_harmless));
    std::vector<std::string> remarks;
    if (harmless < found_.size() && harmless > 0) {
      std::erase_if(found_, is_harmless);
      remarks.push_back(fmt::format("{} more differ from the reference, too little to reach the outputs.", harmless));
    }
    if (found_.front().culprit.kind == "drift")
      return {{"drift", "The error is drift, spread over many nodes.", prober_.probes()}, found_};
    if (still_failing)
      remarks.emplace_back("The rest of the model still differs, so there are more culprits than these.");
    return {{"found", join(remarks, " "), prober_.probes()}, found_};
  }

  const OneModel& task_;
  Prober prober_;
  NodeSet open_;  // The nodes that are not yet accounted for.
  std::map<std::string, size_t> singles_;
  std::vector<Finding> found_;
  bool drifts_ = false;
  std::future<double> effect_;  // Of the last finding. It is worked out while the search goes on.
};

}  // namespace

Findings locate_in_runtime(const OneModel& task, const Settings& settings) {
  return RuntimeSearch(task, settings).run();
}

}  // namespace twinrun
