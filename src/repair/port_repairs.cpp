#include "repair/port_repairs.h"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/operators.h"

namespace twinrun::repair {
namespace {

// An output of a detector may have an extra activation in each of its heads, but only this many are tried alone.
constexpr size_t most_single_removals = 4;

// Adds the nodes that turn the wrong value into the right one, and says what they do.
struct Undoer {
  graph::Draft& draft;
  std::string value;
  DType dtype;
  Shape shape;
  std::string text;

  void operator()(const WrongScale& wrong) {
    const auto operand = [&](const std::vector<double>& values) {
      Shape sizes(values.size() > 1 ? shape.size() - wrong.axis : 0, 1);
      if (!sizes.empty()) sizes.front() = std::ssize(values);
      return draft.constant(from_doubles(dtype, sizes, values));
    };
    std::vector<std::string> steps;
    if (std::ranges::any_of(wrong.offset, [](double offset) { return offset != 0; })) {
      value = draft.add("Sub", {value, operand(wrong.offset)});
      steps.push_back(fmt::format("a Sub of {:.6g}", fmt::join(wrong.offset, ", ")));
    }
    if (std::ranges::any_of(wrong.scale, [](double scale) { return scale != 1; })) {
      value = draft.add("Div", {value, operand(wrong.scale)});
      steps.push_back(fmt::format("a Div by {:.6g}", fmt::join(wrong.scale, ", ")));
    }
    text = join(steps, " and ");
  }

  void operator()(const WrongActivation& wrong) {
    const auto activated = [&](const std::string& input) {
      if (wrong.op == "Sigmoid") return draft.add(wrong.op, {input});
      // Before opset 13, only the last axis means what it does since.
      if (draft.opset() >= 13 || wrong.axis + 1 == shape.size())
        return draft.add(wrong.op, {input}, {{"axis", static_cast<int64_t>(wrong.axis)}});
      graph::Integers order = axes();
      std::swap(order[wrong.axis], order.back());
      const std::string last = draft.add(wrong.op, {transposed(input, order)}, {{"axis", std::ssize(shape) - 1}});
      return transposed(last, order);
    };
    text = "a " + wrong.op + (wrong.op == "Sigmoid" ? "" : fmt::format(" over axis {}", wrong.axis));
    if (wrong.channels.empty()) {
      value = activated(value);
      return;
    }
    // The activated channels are appended, and then picked in place of the others.
    graph::Integers picked(static_cast<size_t>(shape.at(wrong.channel_axis)));
    std::iota(picked.begin(), picked.end(), 0);
    for (int64_t next = std::ssize(picked); const int64_t channel : wrong.channels)
      picked.at(static_cast<size_t>(channel)) = next++;
    const std::string part = activated(gathered(value, wrong.channels, wrong.channel_axis));
    const std::string both = draft.add("Concat", {value, part}, {{"axis", static_cast<int64_t>(wrong.channel_axis)}});
    value = gathered(both, picked, wrong.channel_axis);
    text += " on " + counted(wrong.channels.size(), "channel");
  }

  // The sizes are read at run time, so that dynamic axes stay so.
  void operator()(const WrongLayout& wrong) {
    const graph::Integers order(wrong.axes.begin(), wrong.axes.end());
    graph::Integers back(order.size());
    for (size_t i = 0; i < order.size(); ++i) back[wrong.axes[i]] = static_cast<int64_t>(i);
    text = "a Transpose and a Reshape";
    if (wrong.way == WrongLayout::Way::transposed) {
      value = transposed(value, back);
      text = fmt::format("a Transpose ({})", fmt::join(back, ","));
    } else if (wrong.way == WrongLayout::Way::transposed_then_reshaped) {
      value = transposed(draft.add("Reshape", {value, gathered(draft.add("Shape", {value}), order, 0)}), back);
    } else {
      value = draft.add("Reshape", {transposed(value, order), draft.add("Shape", {value})});
    }
  }

  void operator()(const WrongColours& wrong) {
    value = gathered(value, {2, 1, 0}, wrong.axis);
    text = "a Gather that reverses the colours";
  }

  void operator()(const WrongPort&) const {}

  graph::Integers axes() const {
    graph::Integers all(shape.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::string transposed(const std::string& input, const graph::Integers& order) const {
    return draft.add("Transpose", {input}, {{"perm", order}});
  }
  std::string gathered(const std::string& input, const graph::Integers& indices, size_t axis) const {
    return draft.add("Gather", {input, draft.constant(indices)}, {{"axis", static_cast<int64_t>(axis)}});
  }
};

std::optional<Change> undo(graph::Draft& draft, const PortCorrection& correction, bool at_input) {
  const std::string& name = correction.port;
  const Port port = draft.model().port(name);
  if (!port.dtype || (!at_input && !draft.model().producer(name))) return std::nullopt;
  draft.name_after(name);
  const std::string wrong = at_input ? name : draft.detach(name);
  // Other nodes may read an output, and are right to read what they did.
  if (!at_input) draft.read_instead({{name, wrong}});
  Undoer undoer{draft, wrong, *port.dtype, correction.shape};
  std::visit(undoer, correction.mistake);
  at_input ? draft.read_instead({{name, undoer.value}}) : draft.define(name, undoer.value);
  const auto* layout = std::get_if<WrongLayout>(&correction.mistake);
  if (!at_input && layout != nullptr && layout->way == WrongLayout::Way::transposed && port.axes &&
      port.axes->size() == layout->axes.size()) {
    std::vector<Axis> axes = *port.axes;
    for (size_t i = 0; i < axes.size(); ++i) axes[layout->axes[i]] = (*port.axes)[i];
    draft.forget_shape(name, axes);
  }
  return Change{RepairKind::correction,
                fmt::format("Put {} {} '{}'.", undoer.text, at_input ? "after the input" : "before the output", name)};
}

std::optional<Change> exchange_ports(graph::Draft& draft, const graph::Renames& sources, bool at_inputs) {
  std::vector<std::string> names;
  graph::Renames detached;
  for (const auto& [port, source] : sources) {
    if (!sources.contains(source) || (!at_inputs && !draft.model().producer(port))) return std::nullopt;
    names.push_back(port);
    if (!at_inputs) detached[port] = draft.detach(port);
  }
  draft.read_instead(at_inputs ? sources : detached);
  for (const auto& [port, source] : at_inputs ? graph::Renames{} : sources) {
    draft.define(port, detached.at(source));
    draft.forget_shape(port, draft.model().port(source).axes);
  }
  return Change{RepairKind::correction,
                fmt::format("Exchanged the {} {}.", at_inputs ? "inputs" : "outputs", quoted_list(names))};
}

// The nodes of that operator whose results reach the tensor with nothing but their places changed.
void find_last_nodes(const graph::Model& model, const std::string& tensor, const std::string& op,
                     std::set<size_t>& found) {
  const auto producer = model.producer(tensor);
  if (!producer || model.is_constant(tensor)) return;
  const graph::Node& node = model.nodes()[*producer];
  if (node.op == op) found.insert(*producer);
  if (!graph::only_rearranges(node) && node.op != "Cast") return;
  for (const std::string& input : std::span(node.inputs).first(node.op == "Concat" ? node.inputs.size() : 1))
    find_last_nodes(model, input, op, found);
}

// Removes all such nodes, or the one that comes `rank`th.
std::optional<Change> remove_activation(graph::Draft& draft, const std::string& output, const std::string& op,
                                        std::optional<size_t> rank) {
  std::set<size_t> found;
  find_last_nodes(draft.model(), output, op, found);
  if (found.empty() || (rank && (found.size() == 1 || *rank >= found.size()))) return std::nullopt;
  if (rank) found = {*std::next(found.begin(), static_cast<ptrdiff_t>(*rank))};
  std::vector<std::string> names;
  for (const size_t index : found) {
    const graph::Node& node = draft.node(index);
    draft.name_after(output);
    draft.detach(node.outputs.at(0));
    draft.define(node.outputs[0], node.inputs.at(0));
    names.push_back(node.name);
  }
  return Change{RepairKind::correction,
                fmt::format("Removed the {} {} before the output '{}'.", op, quoted_list(names), output)};
}

std::string test_name_of(const std::string& output, const Comparison& comparison) {
  for (const Check& check : comparison.checks) {
    const auto found = std::ranges::find(check.outputs, output, &OutputResult::name);
    if (found != check.outputs.end()) return found->test_name;
  }
  return output;
}

}  // namespace

Candidates port_repairs(const std::vector<PortCorrection>& corrections, const Comparison& comparison, bool at_inputs) {
  if (corrections.empty()) return {};
  const auto own_name = [&](const std::string& port) { return at_inputs ? port : test_name_of(port, comparison); };
  PortCorrection first = corrections.front();
  first.port = own_name(first.port);
  if (std::holds_alternative<WrongPort>(first.mistake)) {
    graph::Renames sources;
    for (const PortCorrection& each : corrections)
      sources[own_name(each.port)] = own_name(std::get<WrongPort>(each.mistake).other);
    return {[=](graph::Draft& draft) { return exchange_ports(draft, sources, at_inputs); }};
  }
  const auto* activation = std::get_if<WrongActivation>(&first.mistake);
  if (activation == nullptr || !activation->is_extra)
    return {[=](graph::Draft& draft) { return undo(draft, first, at_inputs); }};
  Candidates candidates;
  for (size_t turn = 0; turn <= most_single_removals; ++turn) {
    const auto rank = turn < most_single_removals ? std::optional(turn) : std::nullopt;
    candidates.emplace_back([output = first.port, op = activation->op, rank](graph::Draft& draft) {
      return remove_activation(draft, output, op, rank);
    });
  }
  return candidates;
}

}  // namespace twinrun::repair
