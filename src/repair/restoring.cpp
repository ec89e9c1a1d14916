#include "repair/restoring.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "core/text.h"
#include "graph/control_flow.h"

namespace twinrun::repair {
namespace {

bool has_tensor(const graph::Model& model, const std::string& tensor) {
  return model.producer(tensor) || std::ranges::count(model.inputs(), tensor, &Port::name) > 0;
}

// Whether some fixed size, or the rank, is not the same.
bool contradict(const std::optional<std::vector<Axis>>& a, const std::optional<std::vector<Axis>>& b) {
  return a && b && !std::ranges::equal(*a, *b, [](const Axis& x, const Axis& y) {
           return x.size == y.size || x.size < 0 || y.size < 0;
         });
}

// A clamp that had nothing to do on the sample makes its result look like its input, and would be left out. So does
// an epsilon that is added. This takes such results out of `given`, and returns the counterpart after its own idle
// guard, if it has one.
std::string keep_idle_guards(const graph::Model& original, graph::Renames& given, std::string counterpart) {
  const graph::Renames agreed = given;
  const auto is_constant = [&](const std::string& name) { return original.is_constant(name); };
  for (const graph::Node& node : original.nodes()) {
    const bool clamps = node.op == "Relu" || node.op == "Clip" || node.op == "LeakyRelu" || node.op == "Abs";
    const bool has_epsilon = (node.op == "Add" || node.op == "Max") && std::ranges::any_of(node.inputs, is_constant);
    const auto input = std::ranges::find_if_not(node.inputs, is_constant);
    if ((!clamps && !has_epsilon) || input == node.inputs.end() || !agreed.contains(*input) ||
        !agreed.contains(node.outputs.at(0)) || agreed.at(*input) != agreed.at(node.outputs[0]))
      continue;
    given.erase(node.outputs[0]);
    if (*input == counterpart && original.consumers(counterpart).size() == 1) counterpart = node.outputs[0];
  }
  return counterpart;
}

}  // namespace

std::optional<graph::NodeSet> restore(graph::Draft& draft, const graph::Model& original,
                                      const Replacement& replacement) {
  const graph::Model& model = draft.model();
  const auto& [tensor, paired, agreed, reshaped] = replacement;
  if (!model.producer(tensor) || !has_tensor(original, paired)) return std::nullopt;
  const std::set<std::string> later = graph::computed_from(model, tensor);
  graph::Renames given;
  for (const auto& [theirs, ours] : agreed) {
    if (has_tensor(model, ours) && !later.contains(ours)) given[theirs] = ours;
  }
  const std::string counterpart = keep_idle_guards(original, given, paired);
  const auto known = std::views::keys(given);
  graph::Boundary part = graph::boundary_between(original, {known.begin(), known.end()}, {counterpart});
  draft.name_after(draft.node(*model.producer(tensor)).name);
  const auto converted = [&](const std::string& value, std::optional<DType> from, std::optional<DType> to) {
    return from && to && from != to ? draft.cast(value, *to) : value;
  };
  graph::Renames inputs;
  for (const std::string& input : part.inputs) {
    if (!given.contains(input)) return std::nullopt;
    inputs[input] = converted(given.at(input), model.port(given.at(input)).dtype, original.port(input).dtype);
  }
  std::string value = draft.copy_from(original, counterpart, inputs);
  if (reshaped) {
    graph::Integers sizes = *reshaped;
    if (!sizes.empty()) sizes.front() = -1;
    value = draft.add("Reshape", {value, draft.constant(sizes)});
  }
  const Port ours = model.port(tensor);
  const Port theirs = original.port(counterpart);
  draft.detach(tensor);
  draft.define(tensor, converted(value, theirs.dtype, ours.dtype));
  if (!reshaped && contradict(ours.axes, theirs.axes)) draft.forget_shape(tensor, theirs.axes);
  std::erase_if(part.nodes, [&](size_t index) { return original.nodes()[index].constant; });
  return part.nodes;
}

Candidate restoring(const graph::Model& original, const std::vector<Replacement>& replacements) {
  return [=](graph::Draft& draft) -> std::optional<Change> {
    graph::NodeSet taken;
    graph::NodeSet wrong;
    for (const Replacement& replacement : replacements) {
      const auto nodes = restore(draft, original, replacement);
      if (!nodes) return std::nullopt;
      taken.insert(taken.end(), nodes->begin(), nodes->end());
      wrong.push_back(*draft.model().producer(replacement.tensor));
    }
    const std::string place = nodes_text(draft.model(), wrong);
    return Change{
        RepairKind::restore,
        taken.empty()
            ? fmt::format("Removed the layer that ends in {}: an earlier tensor is the original's result already.",
                          place)
            : fmt::format("Computed the result of {} as the original does: with the attributes, "
                          "weights and inputs of its {}.",
                          place, nodes_text(original, taken))};
  };
}

Candidate restoring_bodies(const graph::Model& original) {
  return [=](graph::Draft& draft) -> std::optional<Change> {
    const std::vector<std::string> differing = graph::nodes_not_in(draft.model(), original);
    graph::NodeSet changed;
    for (size_t index = 0; index < draft.model().nodes().size(); ++index) {
      const graph::Node& node = draft.node(index);
      const auto theirs = graph::has_body(node) ? original.producer(node.outputs.at(0)) : std::nullopt;
      if (!theirs || original.nodes()[*theirs].op != node.op || std::ranges::count(differing, node.name) == 0) continue;
      draft.copy_operator(index, original, *theirs);
      changed.push_back(index);
    }
    if (changed.empty()) return std::nullopt;
    return Change{RepairKind::restore,
                  fmt::format("Gave {} the original's bodies.", nodes_text(draft.model(), changed))};
  };
}

std::string nodes_text(const graph::Model& model, const graph::NodeSet& nodes) {
  constexpr size_t most_named = 4;
  std::vector<std::string> parts;
  for (const size_t index : nodes | std::views::take(most_named))
    parts.push_back(fmt::format("{} '{}'", model.nodes()[index].op, model.nodes()[index].name));
  return join(parts, ", ") + (nodes.size() > most_named ? fmt::format(" and {} more", nodes.size() - most_named) : "");
}

}  // namespace twinrun::repair
