#include "diagnosis/locate/two_models.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/alignment.h"
#include "diagnosis/locate/blame.h"
#include "graph/describe.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

using graph::NodeSet;

constexpr size_t most_culprits = 16;
// How far from the last agreement a counterpart is looked for, in nodes: enough for a LayerNorm that is written out.
constexpr size_t reach = 12;
constexpr size_t most_candidates = 3;

// A tensor of the test model, and the reference's tensor that it should have equalled.
struct Repair {
  size_t node = 0;
  NamedTensor replaced;
  std::string counterpart;
  Alignment after;
};

class ExportSearch {
 public:
  ExportSearch(const CheckRun& check_run, const Settings& settings)
      : aligner_(check_run, check_run.accumulator.failed_samples().front().sample.tensors, settings) {}

  Findings run() {
    Findings findings;
    Alignment now = aligner_.align({});
    while (!now.diverging.empty() && findings.found.size() < most_culprits) {
      auto repair = find_repair(now);
      if (!repair) break;
      findings.found.push_back(proved(now, *repair));
      given_.push_back(repair->replaced);
      now = std::move(repair->after);
    }
    findings.location = {"found", "", aligner_.runs()};
    if (now.diverging.empty()) {
      if (findings.found.empty())
        findings.location = {"inconclusive",
                             "Inconclusive: with their inner tensors exposed, the two models agree within the noise.",
                             aligner_.runs()};
    } else if (findings.found.size() == most_culprits) {
      findings.location.reason = "The rest of the model still differs, so there are more culprits than these.";
    } else {
      findings.found.push_back(unproved(now));
    }
    std::ranges::stable_sort(findings.found, std::greater(),
                             [](const Finding& each) { return each.culprit.output_noise_ratio; });
    return findings;
  }

 private:
  const graph::Model& model() const { return aligner_.test().onnx(); }
  const graph::Model& reference() const { return aligner_.reference().onnx(); }

  // The node and the nodes astray that it depends on.
  NodeSet group_of(const Alignment& now, size_t last) const {
    std::set<size_t> group = {last};
    for (auto index = now.diverging.rbegin(); index != now.diverging.rend(); ++index) {
      if (!group.contains(*index)) continue;
      for (const std::string& read : model().nodes()[*index].reads) {
        const auto producer = model().producer(read);
        if (producer && !now.counterparts.contains(read) && std::ranges::binary_search(now.diverging, *producer))
          group.insert(*producer);
      }
    }
    return {group.begin(), group.end()};
  }

  // The reference's nodes that follow the last tensors on which the two models agree.
  std::set<size_t> nodes_after_agreement(const Alignment& now, const NodeSet& group, size_t deepest = reach) const {
    std::vector<std::string> front;
    for (const std::string& input : graph::boundary(model(), group).inputs) {
      if (now.counterparts.contains(input)) front.push_back(now.counterparts.at(input).name);
    }
    std::set<size_t> nodes;
    for (size_t depth = 0; depth < deepest; ++depth) {
      for (const std::string& tensor : std::exchange(front, {})) {
        for (const size_t consumer : reference().consumers(tensor)) {
          if (nodes.insert(consumer).second)
            std::ranges::copy(reference().nodes()[consumer].outputs, std::back_inserter(front));
        }
      }
    }
    return nodes;
  }

  // The first nodes with the same operator; what follows those, which the test model may have folded into it; and
  // then the node's own input, and the tensors that are closest in value.
  std::vector<std::string> candidates(const Alignment& now, size_t node, const NamedTensor& made) const {
    if (const auto paired = aligner_.paired_output(made.name)) return {*paired};
    const NodeSet group = group_of(now, node);
    std::vector<std::string> twins;
    for (size_t depth = 1; depth <= reach && twins.empty(); ++depth) {
      twins = closest_results(nodes_after_agreement(now, group, depth), made.tensor, model().nodes()[node].op);
    }
    std::vector<std::string> names;
    std::vector<std::string> unchanged;
    const auto add = [&](const std::string& name) {
      if (find(aligner_.reference_values(), name) != nullptr && std::ranges::count(names, name) == 0)
        names.push_back(name);
    };
    // A step that the reference lacks altogether should have left its input as it was.
    for (const std::string& read : model().nodes()[node].reads) {
      const auto agreed = now.counterparts.find(read);
      if (agreed != now.counterparts.end() && at(now.values, read).shape() == made.tensor.shape())
        unchanged.push_back(agreed->second.name);
    }
    for (std::string name : twins) {
      add(name);
      for (int step = 0; step < 2 && reference().consumers(name).size() == 1; ++step) {
        name = reference().nodes()[reference().consumers(name).front()].outputs.front();
        const Tensor* value = find(aligner_.reference_values(), name);
        if (value != nullptr && value->shape() == made.tensor.shape()) add(name);
      }
    }
    std::ranges::for_each(unchanged, add);
    std::ranges::for_each(closest_results(nodes_after_agreement(now, group), made.tensor, ""), add);
    return names;
  }

  // With an operator, its results of any shape; without one, all results of the same shape.
  std::vector<std::string> closest_results(const std::set<size_t>& nodes, const Tensor& made,
                                           const std::string& op) const {
    std::multimap<double, std::string> ranked;
    for (const size_t index : nodes) {
      for (const std::string& output : reference().nodes()[index].outputs) {
        const Tensor* value = find(aligner_.reference_values(), output);
        if (value == nullptr || is_float(value->dtype()) != is_float(made.dtype())) continue;
        const bool same_shape = value->shape() == made.shape();
        if (op.empty() ? same_shape : reference().nodes()[index].op == op)
          ranked.emplace(same_shape ? 1 - statistics(*value, made).cosine() : 2, output);
      }
    }
    std::vector<std::string> names;
    for (auto entry = ranked.begin(); entry != ranked.end() && names.size() < most_candidates; ++entry)
      names.push_back(entry->second);
    return names;
  }

  // A repair is proved when a later computation, which went astray before, agrees with the reference again.
  bool heals(const Alignment& before, const Repair& repair) const {
    if (repair.after.diverging.empty() || model().is_output(repair.replaced.name)) return true;
    return std::ranges::any_of(before.diverging, [&](size_t index) {
      const graph::Node& later = model().nodes()[index];
      const auto now = repair.after.counterparts.find(later.outputs.front());
      return index > repair.node && !graph::is_exact(later) && now != repair.after.counterparts.end() &&
             !before.counterparts.contains(later.outputs.front()) && now->second.name != repair.counterpart;
    });
  }

  std::optional<Repair> best_repair_at(const Alignment& now, size_t node) {
    const auto& outputs = model().nodes()[node].outputs;
    const auto lost = std::ranges::find_if(outputs, [&](const std::string& name) {
      return find(now.values, name) != nullptr && (model().is_output(name) || !now.counterparts.contains(name));
    });
    if (lost == outputs.end() || find(given_, *lost) != nullptr) return std::nullopt;
    const NamedTensor made = {*lost, at(now.values, *lost)};
    std::optional<Repair> best;
    for (const std::string& candidate : candidates(now, node, made)) {
      Repair repair{
          node, {made.name, astype(at(aligner_.reference_values(), candidate), made.tensor.dtype())}, candidate};
      Tensors given = given_;
      given.push_back(repair.replaced);
      try {
        repair.after = aligner_.align(given);
      } catch (const Error&) {
        continue;  // The rest of the test model cannot take this tensor.
      }
      if (heals(now, repair) && (!best || repair.after.diverging.size() < best->after.diverging.size()))
        best = std::move(repair);
      if (best && best->after.diverging.empty()) break;
    }
    return best;
  }

  // The first nodes astray may be steps of a computation that is only written otherwise, so later ones are tried too.
  std::optional<Repair> find_repair(const Alignment& now) {
    for (size_t i = 0; i < std::min(now.diverging.size(), reach); ++i) {
      if (auto repair = best_repair_at(now, now.diverging[i])) return repair;
    }
    return std::nullopt;
  }

  // The reference's nodes between the last agreement and the counterpart.
  NodeSet reference_step(const Alignment& now, const NodeSet& group, const std::string& counterpart) const {
    const std::set<size_t> near = nodes_after_agreement(now, group);
    NodeSet step = graph::boundary_between(reference(), {}, {counterpart}).nodes;
    std::erase_if(step, [&](size_t index) { return !near.contains(index); });
    return step;
  }

  Culprit culprit_of(const Alignment& now, const NodeSet& nodes) const {
    Culprit culprit{.kind = "model_difference"};
    for (const size_t index : nodes) {
      culprit.nodes.push_back(model().nodes()[index].name);
      culprit.descriptions.push_back(graph::describe(model(), index, now.values));
    }
    return culprit;
  }

  Replay replay_of(const Alignment& now, const NodeSet& group, const Repair& repair) {
    const std::string& name = repair.replaced.name;
    const graph::Boundary part = graph::boundary(model(), group);
    Tensors inputs;
    std::vector<Port> ports;
    for (const std::string& input : part.inputs)
      ports.push_back(port_of(inputs.emplace_back(input, at(now.values, input))));
    const NamedTensor got = {name, at(now.values, name)};
    Replay replay{graph::cut(model(), part.nodes, ports, {open_port(got)}),
                  inputs,
                  {repair.replaced},
                  {got},
                  {},
                  aligner_.rule()};
    if (aligner_.noise().contains(repair.counterpart)) replay.noise[name] = aligner_.noise().at(repair.counterpart);
    replay.ratio = aligner_.judge_against(repair.counterpart, got.tensor).ratio;
    return replay;
  }

  Finding proved(const Alignment& now, const Repair& repair) {
    const NodeSet group = group_of(now, repair.node);
    const NodeSet step = reference_step(now, group, repair.counterpart);
    const auto [blamed, differences] = blame({reference(), step, repair.counterpart}, model(), group, now);
    const Replay replay = replay_of(now, group, repair);
    Culprit culprit = culprit_of(now, blamed);
    culprit.noise_ratio = replay.ratio;
    culprit.output_noise_ratio = effect(now, repair);
    std::vector<std::string> theirs;
    for (const size_t index : step) theirs.push_back(graph::describe(reference(), index, aligner_.reference_values()));
    std::vector<std::string> lines = {
        fmt::format("It has no counterpart in the reference model: {}.", join(replay.symptoms(), "; "))};
    if (!differences.empty()) lines.push_back(fmt::format("What differs: {}.", join(differences, "; ")));
    if (theirs.empty()) lines.emplace_back("The reference has no such step.");
    if (!theirs.empty() && theirs.size() <= 4) lines.push_back("The reference has here: " + join(theirs, " -> "));
    lines.push_back(fmt::format("Putting the reference's '{}' in its place cures {}.", repair.counterpart,
                                repair.after.diverging.empty() ? "the outputs" : "the nodes after it"));
    culprit.detail = join(lines, "\n");
    return {culprit, replay, aligner_.test()};
  }

  // The models may keep their tensors in other layouts, which no replacement bridges.
  Finding unproved(const Alignment& strict) {
    const Alignment loose = aligner_.align(given_, true);
    const Alignment& now = loose.diverging.empty() ? strict : loose;
    const auto computes = [&](size_t index) { return !graph::only_rearranges(model().nodes()[index]); };
    const auto first = std::ranges::find_if(now.diverging, computes);
    Culprit culprit = culprit_of(now, group_of(now, first == now.diverging.end() ? now.diverging.front() : *first));
    culprit.noise_ratio = NAN;
    culprit.detail =
        "The first with no counterpart in the reference model. Not proved: no tensor of the reference cures the error "
        "in its place.";
    return {culprit, std::nullopt, aligner_.test()};
  }

  // What a culprit alone does to the outputs: its result is put into the reference model, which has no other fault.
  double effect(const Alignment& now, const Repair& repair) {
    const Tensor& expected = at(aligner_.reference_values(), repair.counterpart);
    const Tensors given = {{repair.counterpart, astype(at(now.values, repair.replaced.name), expected.dtype())}};
    double worst = 0;
    try {
      for (const auto& [name, value] :
           run_from(aligner_.reference(), given, aligner_.reference_values(), names_of(reference().outputs()))) {
        worst = std::max(worst, aligner_.judge_against(name, value).ratio);
      }
    } catch (const Error&) {
      return INFINITY;  // The rest of the model cannot even take this result.
    }
    return worst;
  }

  Aligner aligner_;
  Tensors given_;
};

}  // namespace

Findings locate_in_export(const CheckRun& check_run, const Settings& settings) {
  return ExportSearch(check_run, settings).run();
}

}  // namespace twinrun
