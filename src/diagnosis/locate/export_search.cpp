#include "diagnosis/locate/export_search.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/alignment.h"
#include "diagnosis/locate/blame.h"
#include "execution/partial_run.h"
#include "graph/describe.h"
#include "graph/operators.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using graph::NodeSet;

// A culprit's detail lists the reference's nodes only if they are at most this many.
constexpr size_t most_shown_reference_nodes = 4;
// Candidates are ranked by 1 - cosine. A tensor of another shape has no cosine, and gets the largest such distance.
constexpr double other_shape_distance = 2;

// The substitution of one of the reference's tensors for a tensor of the test model, to test whether that was wrong.
struct Substitution {
  size_t node = 0;          // The test model's node whose output is replaced.
  NamedTensor replaced;     // The name of that output, with the reference's value.
  std::string counterpart;  // The name of that value in the reference model.
  Alignment after;          // The alignment with the substitution in place.
};

// Finds a substitution that cures the first diverging nodes, keeps it in place, and repeats until the outputs agree.
class ExportSearch {
 public:
  ExportSearch(const CheckRun& check_run, const Settings& settings)
      : aligner_(check_run, check_run.accumulator.failed_samples().front().sample.tensors, settings) {}

  Findings run() {
    Findings findings;
    Alignment alignment = aligner_.align({});
    while (!alignment.diverging.empty() && findings.found.size() < policy::most_model_differences) {
      auto substitution = find_substitution(alignment);
      if (!substitution) break;
      findings.found.push_back(proved(alignment, *substitution));
      substituted_.push_back(substitution->replaced);
      alignment = std::move(substitution->after);
    }
    findings.answer = LocationAnswer::found;
    findings.probes = aligner_.runs();
    if (alignment.diverging.empty()) {
      if (findings.found.empty()) {
        findings.answer = LocationAnswer::inconclusive;
        findings.reason = "Inconclusive: with their inner tensors exposed, the two models agree within the noise.";
      }
    } else if (findings.found.size() == policy::most_model_differences) {
      findings.reason = "The rest of the model still differs, so there are more culprits than these.";
    } else {
      findings.found.push_back(unproved(alignment));
    }
    sort_worst_first(findings.found);
    return findings;
  }

 private:
  const graph::Model& model() const { return aligner_.test().onnx(); }
  const graph::Model& reference() const { return aligner_.reference().onnx(); }

  // The node `last`, and the diverging nodes that it depends on through tensors without a counterpart.
  NodeSet group_of(const Alignment& alignment, size_t last) const {
    std::set<size_t> group = {last};
    for (auto index = alignment.diverging.rbegin(); index != alignment.diverging.rend(); ++index) {
      if (!group.contains(*index)) continue;
      for (const std::string& read : model().nodes()[*index].reads) {
        const auto producer = model().producer(read);
        if (producer && !alignment.counterparts.contains(read) &&
            std::ranges::binary_search(alignment.diverging, *producer))
          group.insert(*producer);
      }
    }
    return {group.begin(), group.end()};
  }

  // The reference's nodes that follow the last tensors on which the two models agree.
  std::set<size_t> nodes_after_agreement(const Alignment& alignment, const NodeSet& group,
                                         size_t deepest = policy::counterpart_search_depth) const {
    std::vector<std::string> front;
    for (const std::string& input : graph::boundary(model(), group).inputs) {
      if (alignment.counterparts.contains(input)) front.push_back(alignment.counterparts.at(input).name);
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

  // The reference's tensors that the node's output may have been meant to equal, likeliest first. Those are the outputs
  // of the nearest nodes with the same operator, each followed by the outputs of nodes that the test model may have
  // folded into it. Then come the node's own inputs, and the tensors that are closest in value.
  std::vector<std::string> candidates(const Alignment& alignment, size_t node, const NamedTensor& made) const {
    if (const auto paired = aligner_.paired_output(made.name)) return {*paired};
    const NodeSet group = group_of(alignment, node);
    std::vector<std::string> same_op_outputs;
    for (size_t depth = 1; depth <= policy::counterpart_search_depth && same_op_outputs.empty(); ++depth) {
      same_op_outputs =
          closest_results(nodes_after_agreement(alignment, group, depth), made.tensor, model().nodes()[node].op);
    }
    std::vector<std::string> names;
    std::vector<std::string> unchanged;
    const auto add = [&](const std::string& name) {
      if (find(aligner_.reference_values(), name) != nullptr && std::ranges::count(names, name) == 0)
        names.push_back(name);
    };
    // If the reference has no such node at all, the right output is the node's own input.
    for (const std::string& read : model().nodes()[node].reads) {
      const auto agreed = alignment.counterparts.find(read);
      if (agreed != alignment.counterparts.end() && at(alignment.values, read).shape() == made.tensor.shape())
        unchanged.push_back(agreed->second.name);
    }
    for (std::string name : same_op_outputs) {
      add(name);
      for (int step = 0; step < policy::most_folded_nodes && reference().consumers(name).size() == 1; ++step) {
        name = reference().nodes()[reference().consumers(name).front()].outputs.front();
        const Tensor* value = find(aligner_.reference_values(), name);
        if (value != nullptr && value->shape() == made.tensor.shape()) add(name);
      }
    }
    std::ranges::for_each(unchanged, add);
    std::ranges::for_each(closest_results(nodes_after_agreement(alignment, group), made.tensor, ""), add);
    return names;
  }

  // The outputs of these reference nodes that are closest to `made` in value. If `op` is given, they are outputs of
  // that operator, of any shape. Otherwise they are outputs of any operator that have the same shape.
  std::vector<std::string> closest_results(const std::set<size_t>& nodes, const Tensor& made,
                                           const std::string& op) const {
    std::multimap<double, std::string> ranked;
    for (const size_t index : nodes) {
      for (const std::string& output : reference().nodes()[index].outputs) {
        const Tensor* value = find(aligner_.reference_values(), output);
        if (value == nullptr || is_float(value->dtype()) != is_float(made.dtype())) continue;
        const bool same_shape = value->shape() == made.shape();
        if (op.empty() ? same_shape : reference().nodes()[index].op == op)
          ranked.emplace(same_shape ? 1 - statistics(*value, made).cosine() : other_shape_distance, output);
      }
    }
    std::vector<std::string> names;
    for (auto entry = ranked.begin(); entry != ranked.end() && names.size() < policy::most_counterpart_candidates;
         ++entry)
      names.push_back(entry->second);
    return names;
  }

  // A substitution is proved if the outputs agree with it in place, or if a later node that diverged before agrees with
  // the reference again. That node must compute something, since one that only copies would agree with any substitute.
  bool is_proved(const Alignment& before, const Substitution& substitution) const {
    if (substitution.after.diverging.empty() || model().is_output(substitution.replaced.name)) return true;
    return std::ranges::any_of(before.diverging, [&](size_t index) {
      const graph::Node& later = model().nodes()[index];
      const auto agreed = substitution.after.counterparts.find(later.outputs.front());
      return index > substitution.node && !graph::is_exact(later) && agreed != substitution.after.counterparts.end() &&
             !before.counterparts.contains(later.outputs.front()) && agreed->second.name != substitution.counterpart;
    });
  }

  std::optional<Substitution> best_substitution_at(const Alignment& alignment, size_t node) {
    const auto& outputs = model().nodes()[node].outputs;
    const auto lost = std::ranges::find_if(outputs, [&](const std::string& name) {
      return find(alignment.values, name) != nullptr &&
             (model().is_output(name) || !alignment.counterparts.contains(name));
    });
    if (lost == outputs.end() || find(substituted_, *lost) != nullptr) return std::nullopt;
    const NamedTensor made = {*lost, at(alignment.values, *lost)};
    std::optional<Substitution> best;
    for (const std::string& candidate : candidates(alignment, node, made)) {
      Substitution substitution{
          node, {made.name, astype(at(aligner_.reference_values(), candidate), made.tensor.dtype())}, candidate};
      Tensors given = substituted_;
      given.push_back(substitution.replaced);
      try {
        substitution.after = aligner_.align(given);
      } catch (const Error&) {
        continue;  // The rest of the test model cannot take this tensor.
      }
      if (is_proved(alignment, substitution) &&
          (!best || substitution.after.diverging.size() < best->after.diverging.size()))
        best = std::move(substitution);
      if (best && best->after.diverging.empty()) break;
    }
    return best;
  }

  // The first diverging nodes may be inner steps of a computation that the reference writes in another way. Those have
  // no counterpart to substitute, so later nodes are tried too.
  std::optional<Substitution> find_substitution(const Alignment& alignment) {
    for (size_t i = 0; i < std::min(alignment.diverging.size(), policy::counterpart_search_depth); ++i) {
      if (auto substitution = best_substitution_at(alignment, alignment.diverging[i])) return substitution;
    }
    return std::nullopt;
  }

  // The reference's nodes between the last agreement and the counterpart.
  NodeSet reference_step(const Alignment& alignment, const NodeSet& group, const std::string& counterpart) const {
    const std::set<size_t> near = nodes_after_agreement(alignment, group);
    NodeSet step = graph::boundary_between(reference(), {}, {counterpart}).nodes;
    std::erase_if(step, [&](size_t index) { return !near.contains(index); });
    return step;
  }

  Culprit culprit_of(const Alignment& alignment, const NodeSet& nodes) const {
    Culprit culprit;
    for (const size_t index : nodes) {
      culprit.nodes.push_back(model().nodes()[index].name);
      culprit.descriptions.push_back(graph::describe(model(), index, alignment.values));
    }
    return culprit;
  }

  Replay replay_of(const Alignment& alignment, const NodeSet& group, const Substitution& substitution) {
    const std::string& name = substitution.replaced.name;
    const graph::Boundary part = graph::boundary(model(), group);
    Tensors inputs;
    std::vector<Port> ports;
    for (const std::string& input : part.inputs)
      ports.push_back(port_of(inputs.emplace_back(input, at(alignment.values, input))));
    const NamedTensor got = {name, at(alignment.values, name)};
    Replay replay{graph::cut(model(), part.nodes, ports, {open_port(got)}),
                  inputs,
                  {substitution.replaced},
                  {got},
                  {},
                  aligner_.rule()};
    if (aligner_.noise().contains(substitution.counterpart))
      replay.noise[name] = aligner_.noise().at(substitution.counterpart);
    replay.ratio = aligner_.judge_against(substitution.counterpart, got.tensor).ratio;
    return replay;
  }

  Finding proved(const Alignment& alignment, const Substitution& substitution) {
    const NodeSet group = group_of(alignment, substitution.node);
    const NodeSet step = reference_step(alignment, group, substitution.counterpart);
    const auto [blamed, differences] = blame({reference(), step, substitution.counterpart}, model(), group, alignment);
    const Replay replay = replay_of(alignment, group, substitution);
    Culprit culprit = culprit_of(alignment, blamed);
    culprit.noise_ratio = replay.ratio;
    culprit.output_noise_ratio = effect(alignment, substitution);
    std::vector<std::string> reference_nodes;
    for (const size_t index : step)
      reference_nodes.push_back(graph::describe(reference(), index, aligner_.reference_values()));
    std::vector<std::string> lines = {
        fmt::format("It has no counterpart in the reference model: {}.", join(replay.symptoms(), "; "))};
    if (!differences.empty()) lines.push_back(fmt::format("What differs: {}.", join(differences, "; ")));
    if (reference_nodes.empty()) lines.emplace_back("The reference has no such step.");
    if (!reference_nodes.empty() && reference_nodes.size() <= most_shown_reference_nodes)
      lines.push_back("The reference has here: " + join(reference_nodes, " -> "));
    lines.push_back(fmt::format("Putting the reference's '{}' in its place cures {}.", substitution.counterpart,
                                substitution.after.diverging.empty() ? "the outputs" : "the nodes after it"));
    culprit.detail = join(lines, "\n");
    return {CulpritKind::model_difference, culprit, replay, aligner_.test()};
  }

  // Names the first diverging node when no substitution cures it. The models may keep their tensors in different
  // layouts, so they are aligned once more without regard to the order of the elements.
  Finding unproved(const Alignment& strict) {
    const Alignment loose = aligner_.align(substituted_, true);
    const Alignment& alignment = loose.diverging.empty() ? strict : loose;
    const auto computes = [&](size_t index) { return !graph::only_rearranges(model().nodes()[index]); };
    const auto first = std::ranges::find_if(alignment.diverging, computes);
    Culprit culprit = culprit_of(
        alignment, group_of(alignment, first == alignment.diverging.end() ? alignment.diverging.front() : *first));
    culprit.noise_ratio = NAN;
    culprit.detail =
        "The first with no counterpart in the reference model. Not proved: no tensor of the reference cures the error "
        "in its place.";
    return {CulpritKind::model_difference, culprit, std::nullopt, aligner_.test()};
  }

  // What a culprit alone does to the outputs: its result is put into the reference model, which has no other fault.
  double effect(const Alignment& alignment, const Substitution& substitution) {
    const Tensor& expected = at(aligner_.reference_values(), substitution.counterpart);
    const Tensors given = {
        {substitution.counterpart, astype(at(alignment.values, substitution.replaced.name), expected.dtype())}};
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
  Tensors substituted_;  // The substitutions that are proved so far.
};

}  // namespace

Findings locate_in_export(const CheckRun& check_run, const Settings& settings) {
  return ExportSearch(check_run, settings).run();
}

}  // namespace twinrun
