#include "diagnosis/locate/substitution.h"

#include <algorithm>
#include <ranges>

#include "core/arrays.h"
#include "execution/partial_run.h"
#include "graph/describe.h"
#include "graph/operators.h"

namespace twinrun {

double distance(const Tensor& a, const Tensor& b) {
  const double cosine = statistics(a, b).cosine();
  return std::isnan(cosine) ? 1 : 1 - cosine;
}

GraphPair graph_pair_of(const CheckRun& check_run) {
  MatchRule rule = check_run.rule().for_inner_tensors();
  // The noise is measured on the reference's tensors. If only the test model is quantized, the reference is therefore
  // perturbed as if it ran in int8.
  if (rule.quantized && !check_run.reference->own_precision().quantized) rule.precision = rule.shown_precision();
  return {check_run.reference->side(), check_run.test->side(), rule, check_run.accumulator.pairing().pairs};
}

Substituter::Substituter(const CheckRun& check_run, const Settings& settings)
    : aligner_(graph_pair_of(check_run), check_run.accumulator.failed_samples().front().sample.tensors, settings),
      alignment_(aligner_.align({})) {}

std::optional<NamedTensor> Substituter::lost_output(size_t node) const {
  for (const std::string& name : model().nodes()[node].outputs) {
    const Tensor* value = find(alignment_.values, name);
    if (value != nullptr && find(kept_, name) == nullptr &&
        (model().is_output(name) || !alignment_.counterparts.contains(name)))
      return NamedTensor{name, *value};
  }
  return std::nullopt;
}

// A substitution is proved if the outputs agree with it in place, or if a later node that diverged before agrees with
// the reference again. That node must compute something, since one that only copies, or multiplies by one, would agree
// with any substitute.
bool Substituter::is_proved(const Substitution& substitution) const {
  if (substitution.after.diverging.empty() || model().is_output(substitution.replaced.name)) return true;
  return std::ranges::any_of(alignment_.diverging, [&](size_t index) {
    const graph::Node& later = model().nodes()[index];
    const auto agreed = substitution.after.counterparts.find(later.outputs.front());
    return index > substitution.node && !graph::is_exact(later) && agreed != substitution.after.counterparts.end() &&
           !alignment_.counterparts.contains(later.outputs.front()) &&
           std::ranges::count(agreed->second.equals, substitution.counterpart) == 0;
  });
}

void Substituter::try_substitution(const std::string& tensor, const std::string& counterpart,
                                   std::optional<Substitution>& best) {
  const auto node = model().producer(tensor);
  if (!node || find(kept_, tensor) != nullptr || (best && best->after.diverging.empty())) return;
  const Tensor& made = at(alignment_.values, tensor);
  Tensor value = astype(at(aligner_.reference_values(), counterpart), made.dtype());
  // Exporters flatten the batch of a linear layer, and drop axes of size 1.
  if (value.size() == made.size() && value.shape().size() != made.shape().size() && !model().is_output(tensor))
    value = value.reshape(made.shape());
  Substitution substitution{*node, {tensor, value}, counterpart};
  Tensors given = kept_;
  given.push_back(substitution.replaced);
  try {
    substitution.after = aligner_.align(given);
  } catch (const Error&) {
    return;  // The rest of the test model cannot take this tensor.
  }
  if (is_proved(substitution) && (!best || substitution.after.diverging.size() < best->after.diverging.size()))
    best = std::move(substitution);
}

void Substituter::keep(Substitution substitution) {
  kept_.push_back(substitution.replaced);
  alignment_ = std::move(substitution.after);
}

graph::NodeSet Substituter::group_in(const Alignment& alignment, size_t last) const {
  std::set<size_t> group = {last};
  for (const size_t index : std::views::reverse(alignment.diverging)) {
    if (!group.contains(index)) continue;
    for (const std::string& read : model().nodes()[index].reads) {
      const auto producer = model().producer(read);
      if (producer && !alignment.counterparts.contains(read) &&
          std::ranges::binary_search(alignment.diverging, *producer))
        group.insert(*producer);
    }
  }
  return {group.begin(), group.end()};
}

std::vector<std::string> Substituter::agreed_inputs(const graph::NodeSet& group) const {
  std::vector<std::string> agreed;
  for (const size_t index : group) {
    for (const std::string& read : model().nodes()[index].reads) {
      const auto found = alignment_.counterparts.find(read);
      if (found != alignment_.counterparts.end()) std::ranges::copy(found->second.equals, std::back_inserter(agreed));
    }
  }
  return agreed;
}

Replay Substituter::replay_of(const graph::NodeSet& group, const Substitution& substitution) {
  const std::string& name = substitution.replaced.name;
  const graph::Boundary part = graph::boundary(model(), group);
  Tensors inputs;
  std::vector<Port> ports;
  // These are copies, since a view would keep all the recorded tensors in memory for as long as the finding.
  for (const std::string& input : part.inputs)
    ports.push_back(port_of(inputs.emplace_back(input, copy(at(alignment_.values, input)))));
  const NamedTensor got = {name, copy(at(alignment_.values, name))};
  Replay replay{graph::cut(model(), part.nodes, ports, {open_port(got)}),
                inputs,
                {{name, copy(substitution.replaced.tensor)}},
                {got},
                {},
                aligner_.rule()};
  if (aligner_.noise().contains(substitution.counterpart))
    replay.noise[name] = aligner_.noise().at(substitution.counterpart);
  replay.ratio = replay.ratio_of(replay.expected, replay.got);
  return replay;
}

Culprit Substituter::culprit_of(const graph::NodeSet& nodes) const {
  Culprit culprit{.noise_ratio = NAN};
  for (const size_t index : nodes) {
    culprit.nodes.push_back(model().nodes()[index].name);
    culprit.descriptions.push_back(graph::describe(model(), index, alignment_.values));
  }
  return culprit;
}

}  // namespace twinrun
