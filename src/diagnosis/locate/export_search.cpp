#include "diagnosis/locate/export_search.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/blame.h"
#include "diagnosis/locate/substitution.h"
#include "execution/partial_run.h"
#include "graph/describe.h"
#include "graph/operators.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using graph::NodeSet;

// A culprit's detail lists the reference's nodes only if they are at most this many.
constexpr size_t most_shown_reference_nodes = 4;

// Finds a substitution that cures the first diverging nodes, keeps it in place, and repeats until the outputs agree.
class ExportSearch {
 public:
  ExportSearch(const CheckRun& check_run, const Settings& settings) : substituter_(check_run, settings) {}

  Findings run() {
    Findings findings{LocationAnswer::found};
    while (!alignment().diverging.empty() && !is_search_spent(findings, substituter_.kept().size())) {
      auto substitution = find_substitution();
      add_finding(findings.found, substitution ? proved(*substitution) : unproved());
      if (!substitution) break;
      substituter_.keep(std::move(*substitution));
    }
    findings.probes = aligner().runs();
    if (findings.found.empty()) {
      findings.answer = LocationAnswer::inconclusive;
      findings.reason = "Inconclusive: with their inner tensors exposed, the two models agree within the noise.";
    } else if (!aligner().path_difference().empty()) {
      findings.reason = aligner().path_difference();
    }
    sort_worst_first(findings.found);
    return findings;
  }

 private:
  const Aligner& aligner() const { return substituter_.aligner(); }
  const Alignment& alignment() const { return substituter_.alignment(); }
  const graph::Model& model() const { return substituter_.model(); }
  const graph::Model& reference() const { return aligner().reference().onnx(); }
  Wiring wiring() const { return {reference(), aligner().reference_values(), model(), alignment()}; }

  // The reference's nodes that follow the last tensors on which the two models agree.
  std::set<size_t> nodes_after_agreement(const NodeSet& group,
                                         size_t deepest = policy::counterpart_search_depth) const {
    std::vector<std::string> front = substituter_.agreed_inputs(group);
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
  std::vector<std::string> candidates(size_t node, const NamedTensor& made) const {
    if (const auto paired = aligner().paired_output(made.name)) return {*paired};
    const NodeSet group = substituter_.group_of(node);
    std::vector<std::string> same_op_outputs;
    for (size_t depth = 1; depth <= policy::counterpart_search_depth && same_op_outputs.empty(); ++depth) {
      same_op_outputs = closest_results(nodes_after_agreement(group, depth), made.tensor, model().nodes()[node].op);
    }
    std::vector<std::string> names;
    std::vector<std::string> unchanged;
    const auto add = [&](const std::string& name) {
      if (find(aligner().reference_values(), name) != nullptr && std::ranges::count(names, name) == 0)
        names.push_back(name);
    };
    // If the reference has no such node at all, the right output is the node's own input.
    for (const std::string& read : model().nodes()[node].reads) {
      const auto agreed = alignment().counterparts.find(read);
      if (agreed != alignment().counterparts.end() && at(alignment().values, read).shape() == made.tensor.shape())
        unchanged.push_back(agreed->second.name);
    }
    // Masks and indices say little by their values, so one of the same name comes first.
    const Tensor* same_name = find(aligner().reference_values(), made.name);
    if (same_name != nullptr && !is_float(made.tensor.dtype()) && same_name->dtype() == made.tensor.dtype())
      add(made.name);
    for (std::string name : same_op_outputs) {
      add(name);
      for (int folded = 0; folded < policy::most_folded_nodes && reference().consumers(name).size() == 1; ++folded) {
        name = reference().nodes()[reference().consumers(name).front()].outputs.front();
        const Tensor* value = find(aligner().reference_values(), name);
        if (value != nullptr && value->shape() == made.tensor.shape()) add(name);
      }
    }
    std::ranges::for_each(unchanged, add);
    std::ranges::for_each(closest_results(nodes_after_agreement(group), made.tensor, ""), add);
    return names;
  }

  // The outputs of these reference nodes that are closest to `made` in value. If `op` is given, they are outputs of
  // that operator, of any shape. Otherwise they are outputs of any operator that have the same shape.
  std::vector<std::string> closest_results(const std::set<size_t>& nodes, const Tensor& made,
                                           const std::string& op) const {
    std::multimap<double, std::string> ranked;
    for (const size_t index : nodes) {
      for (const std::string& output : reference().nodes()[index].outputs) {
        const Tensor* value = find(aligner().reference_values(), output);
        if (value == nullptr || is_float(value->dtype()) != is_float(made.dtype())) continue;
        const bool same_shape = value->shape() == made.shape();
        if (op.empty() ? same_shape : reference().nodes()[index].op == op)
          ranked.emplace(same_shape ? distance(*value, made) : other_shape_distance, output);
      }
    }
    std::vector<std::string> names;
    for (auto entry = ranked.begin(); entry != ranked.end() && names.size() < policy::most_counterpart_candidates;
         ++entry)
      names.push_back(entry->second);
    return names;
  }

  // If the group is wrong because it reads a wrong mask or index, this is the substitution where that one begins.
  std::optional<Substitution> at_origin(const Substitution& found) {
    const NodeSet group = substituter_.group_of(found.node);
    const GraphLayer layer{aligner().reference(), reference_layer(group, found.counterpart)};
    std::optional<Substitution> best;
    for (const size_t index : group) {
      const graph::Node& node = model().nodes()[index];
      const auto in_layer = partner_in(layer, node);
      const graph::Node* partner =
          in_layer ? &layer.node(*in_layer) : same_op_node(reference(), found.counterpart, node);
      if (partner == nullptr || partner->inputs.size() != node.inputs.size()) continue;
      for (const size_t input : wiring().stray_inputs(node, *partner)) {
        const auto origin = wiring().origin_of(node.inputs[input], partner->inputs[input]);
        // Floats do not agree by chance. There a node was dropped, which is laid on the nodes on both sides of the gap.
        if (origin && (origin->test != node.inputs[input] || !is_float(at(alignment().values, origin->test).dtype())))
          substituter_.try_substitution(origin->test, origin->reference, best);
      }
    }
    return best;
  }

  // The first diverging nodes may be inner nodes of a computation that the reference writes in another way. Those have
  // no counterpart to substitute, so later nodes are tried too.
  std::optional<Substitution> find_substitution() {
    std::optional<Substitution> best;
    for (size_t i = 0; i < std::min(alignment().diverging.size(), policy::counterpart_search_depth) && !best; ++i) {
      const size_t node = alignment().diverging[i];
      const auto made = substituter_.lost_output(node);
      for (const std::string& candidate : made ? candidates(node, *made) : std::vector<std::string>{})
        substituter_.try_substitution(made->name, candidate, best);
    }
    if (!best) return best;
    auto earlier = at_origin(*best);
    if (!earlier && blame_of(best->node, best->counterpart).differences.empty()) earlier = at_faint_origin(best->node);
    return earlier ? earlier : best;
  }

  Blame blame_of(size_t node, const std::string& counterpart) const {
    const NodeSet group = substituter_.group_of(node);
    return blame({aligner().reference(), reference_layer(group, counterpart)}, counterpart, {aligner().test(), group},
                 wiring());
  }

  // A small error can sink below the noise, as in a residual sum, and pass the limit again many layers later. This is
  // the substitution at an earlier node that visibly differs from the reference's, if that cures `late`.
  std::optional<Substitution> at_faint_origin(size_t late) {
    const auto agrees = [&](const std::string& read) {
      return model().is_constant(read) || alignment().counterparts.contains(read);
    };
    size_t trials = 0;
    for (const size_t node : graph::boundary_between(model(), {}, {model().nodes()[late].outputs.front()}).nodes) {
      const auto made = substituter_.lost_output(node);
      if (node >= late || !made || !std::ranges::all_of(model().nodes()[node].reads, agrees)) continue;
      const std::vector<std::string> names = candidates(node, *made);
      if (names.empty() || blame_of(node, names.front()).differences.empty()) continue;
      std::optional<Substitution> found;
      substituter_.try_substitution(made->name, names.front(), found);
      if (found && !std::ranges::binary_search(found->after.diverging, late)) return found;
      if (++trials == policy::most_faint_origins) break;
    }
    return std::nullopt;
  }

  // The reference's nodes between the last agreement and the counterpart.
  NodeSet reference_layer(const NodeSet& group, const std::string& counterpart) const {
    const std::set<size_t> near = nodes_after_agreement(group);
    std::vector<std::string> agreed = substituter_.agreed_inputs(group);
    // A node that hardly changes its input, as adding an epsilon does, agrees with that input and is still the layer.
    if (const auto last = reference().producer(counterpart);
        last && near.contains(*last) && reference().nodes()[*last].op == model().nodes()[group.back()].op)
      std::erase(agreed, counterpart);
    NodeSet layer = graph::boundary_between(reference(), agreed, {counterpart}).nodes;
    std::erase_if(layer, [&](size_t index) { return !near.contains(index); });
    return layer;
  }

  // The reference's layer alone. It gives the substitution's counterpart.
  std::optional<Cut> reference_cut(const NodeSet& layer, const std::string& counterpart) const {
    if (layer.empty()) return std::nullopt;
    const graph::Boundary part = graph::boundary(reference(), layer);
    const Tensors& values = aligner().reference_values();
    Tensors inputs;
    std::vector<Port> ports;
    for (const std::string& name : part.inputs)
      ports.push_back(port_of(inputs.emplace_back(name, copy(at(values, name)))));
    return Cut{graph::cut(reference(), part.nodes, ports, {open_port({counterpart, at(values, counterpart)})}), inputs};
  }

  // Where several tensors have one value, as before and after a Clip that the sample never reaches, the name and the
  // operator decide, and then which is nearest before `node`. Sizes and indices are often equal by chance, so those
  // need the same name.
  std::map<std::string, std::string> agreed_tensors(size_t node) const {
    const auto op_of = [](const graph::Model& graph, const std::string& tensor) {
      const auto producer = graph.producer(tensor);
      return producer ? graph.nodes()[*producer].op : "";
    };
    std::map<std::string, std::string> agreed;
    const auto likeness = [&](const std::string& ours, const std::string& theirs) {
      const size_t place = model().producer(ours).value_or(0);
      return std::tuple(ours == theirs, op_of(model(), ours) == op_of(reference(), theirs), place < node ? place : 0);
    };
    for (const auto& [ours, counterpart] : alignment().counterparts) {
      const auto producer = model().producer(ours);
      const Tensor& value = at(alignment().values, ours);
      for (const std::string& theirs : counterpart.equals) {
        if (value.shape() != at(aligner().reference_values(), theirs).shape() ||
            (producer && !is_float(value.dtype()) && ours != theirs))
          continue;
        std::string& known = agreed.try_emplace(theirs, ours).first->second;
        if (likeness(ours, theirs) > likeness(known, theirs)) known = ours;
      }
    }
    return agreed;
  }

  // The substituted values may be those of several of the reference's tensors, as before and after a Flatten.
  Replacement replacement_of(const Substitution& substitution) const {
    const std::string& name = substitution.replaced.name;
    const Tensor& value = substitution.replaced.tensor;
    const auto likeness = [&](const std::string& theirs) {
      return std::pair(at(aligner().reference_values(), theirs).shape() == value.shape(), theirs == name);
    };
    std::string best = substitution.counterpart;
    for (const auto& [theirs, other] : aligner().reference_values()) {
      if (other.size() == value.size() && identical(other.reshape(value.shape()), value) &&
          likeness(theirs) > likeness(best))
        best = theirs;
    }
    return {name, best, agreed_tensors(substitution.node),
            likeness(best).first ? std::nullopt : std::optional(value.shape())};
  }

  std::string unexplained_text() const {
    const std::string ours = aligner().test().onnx().properties()["opsets"];
    const std::string theirs = reference().properties()["opsets"];
    if (ours == theirs)
      return "No attribute, weight or input differs, so the fault may lie earlier and pass the limit only here.";
    return fmt::format(
        "No attribute, weight or input differs. The opsets do ({}, and the reference has {}), so the operator may mean "
        "something else in each. If it does not, the fault lies earlier.",
        ours, theirs);
  }

  Finding proved(const Substitution& substitution) {
    const NodeSet group = substituter_.group_of(substitution.node);
    const NodeSet layer = reference_layer(group, substitution.counterpart);
    const Blame blamed = blame_of(substitution.node, substitution.counterpart);
    const Replay replay = substituter_.replay_of(group, substitution);
    Finding finding{.kind = CulpritKind::model_difference,
                    .culprit = substituter_.culprit_of(blamed.nodes),
                    .replay = replay,
                    .side = aligner().test(),
                    .expects_other_model = true,
                    .reference_layer = reference_cut(layer, substitution.counterpart)};
    finding.replacements = {replacement_of(substitution)};
    finding.culprit.noise_ratio = replay.ratio;
    finding.culprit.output_noise_ratio = effect(substitution);
    std::vector<std::string> reference_nodes;
    for (const size_t index : layer)
      reference_nodes.push_back(graph::describe(reference(), index, aligner().reference_values()));
    std::vector<std::string> lines = {
        fmt::format("Its result is not the reference's: {}.", join(replay.symptoms(), "; "))};
    if (!blamed.differences.empty()) lines.push_back(fmt::format("What differs: {}.", join(blamed.differences, "; ")));
    if (blamed.is_unexplained) lines.push_back(unexplained_text());
    if (reference_nodes.empty()) lines.emplace_back("The reference has no such layer.");
    if (!reference_nodes.empty() && reference_nodes.size() <= most_shown_reference_nodes)
      lines.push_back("The reference has here: " + join(reference_nodes, " -> "));
    const char* outputs =
        substituter_.kept().empty() ? "the outputs" : "the outputs, once the faults before it are cured too";
    lines.push_back(fmt::format("Putting the reference's '{}' in its place cures {}.", substitution.counterpart,
                                substitution.after.diverging.empty() ? outputs : "the nodes after it"));
    finding.culprit.detail = join(lines, "\n");
    const std::string ours = operators_of(model(), blamed.nodes);
    const std::string theirs = operators_of(reference(), layer);
    if (!blamed.differences.empty() || ours != theirs)
      finding.fault_keys = {join({ours, theirs, join(blamed.differences, "")}, "\n")};
    return finding;
  }

  // Names the first diverging node when no substitution cures it. The models may keep their tensors in different
  // layouts, so they are aligned once more without regard to the order of the elements.
  Finding unproved() {
    const Alignment loose = substituter_.aligner().align(substituter_.kept(), true);
    const Alignment& chosen = loose.diverging.empty() ? alignment() : loose;
    const auto computes = [&](size_t index) { return !graph::only_rearranges(model().nodes()[index]); };
    const auto first = std::ranges::find_if(chosen.diverging, computes);
    Culprit culprit = substituter_.culprit_of(
        substituter_.group_in(chosen, first == chosen.diverging.end() ? chosen.diverging.front() : *first));
    culprit.detail =
        "The first with no counterpart in the reference model. Not proved: no tensor of the reference cures the error "
        "in its place.";
    return {CulpritKind::model_difference, culprit, std::nullopt, aligner().test()};
  }

  // What a culprit alone does to the outputs: its result is put into the reference model, which has no other fault.
  double effect(const Substitution& substitution) {
    const Tensor& expected = at(aligner().reference_values(), substitution.counterpart);
    const Tensors given = {
        {substitution.counterpart, astype(at(alignment().values, substitution.replaced.name), expected.dtype())}};
    double worst = 0;
    try {
      for (const auto& [name, value] :
           run_from(aligner().reference(), given, aligner().reference_values(), names_of(reference().outputs()))) {
        worst = std::max(worst, substituter_.aligner().judge_against(name, value).ratio);
      }
    } catch (const Error&) {
      return INFINITY;  // The rest of the model cannot even take this result.
    }
    return worst;
  }

  Substituter substituter_;
};

}  // namespace

Findings locate_in_export(const CheckRun& check_run, const Settings& settings) {
  return ExportSearch(check_run, settings).run();
}

}  // namespace twinrun
