#include "diagnosis/locate/call_search.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/reasons.h"
#include "diagnosis/locate/substitution.h"
#include "graph/facts.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "layers/onnx/calls.h"
#include "layers/symptoms.h"

namespace twinrun {
namespace {

using graph::NodeSet;

// A culprit's detail lists at most this many other calls that share its nodes.
constexpr size_t most_shown_calls = 3;

std::string call_text(const Source& source) {
  return fmt::format("{}, at {}:{}", source.call, source.file, source.line);
}

// Finds the first call whose result, put into the export, cures the nodes after it. Keeps it in place, and goes on.
class CallSearch {
 public:
  CallSearch(const CheckRun& check_run, const Settings& settings)
      : substituter_(check_run, settings), shapes_(graph::shape_tensors(model())) {}

  Findings run() {
    Findings findings;
    while (!alignment().diverging.empty()) {
      if (is_search_spent(findings, substituter_.kept().size())) break;
      const CallAlignment aligned(substituter_.aligner(), alignment());
      auto cure = find_cure(aligned);
      if (!cure) {
        add_unproved(findings, aligned);
        break;
      }
      add_finding(findings.found, proved(aligned, cure->first, cure->second));
      substituter_.keep(std::move(cure->second));
    }
    if (!findings.found.empty()) findings.answer = LocationAnswer::found;
    findings.probes = substituter_.aligner().runs();
    return findings;
  }

 private:
  const graph::Model& model() const { return substituter_.model(); }
  const Alignment& alignment() const { return substituter_.alignment(); }
  const Tensors& recorded() const { return substituter_.aligner().reference_values(); }

  // The export's tensors that may have been meant to equal this result of the call, in the order of the graph. They
  // follow from something that the call's layer reads, and are the first such and those closest in value.
  std::vector<std::string> candidates(const CallAlignment& aligned, size_t call, const std::string& result) const {
    std::vector<std::string> sources;
    for (const size_t index : aligned.layer_ending_in(call))
      std::ranges::copy(aligned.calls()[index].reads, std::back_inserter(sources));
    const Tensor& expected = at(recorded(), result);
    std::multimap<double, size_t> ranked;
    for (const size_t node : alignment().diverging) {
      const auto made = substituter_.lost_output(node);
      if (!made || shapes_.contains(made->name) || is_float(made->tensor.dtype()) != is_float(expected.dtype()))
        continue;
      const bool same_size = made->tensor.size() == expected.size();
      if (const auto paired = substituter_.aligner().paired_output(made->name)) {
        if (aligned.result_of_output(*paired) != result) continue;
      } else if (!same_size && made->tensor.shape().size() != expected.shape().size()) {
        continue;
      }
      const std::vector<std::string> agreed = substituter_.agreed_inputs(substituter_.group_of(node));
      if (std::ranges::find_first_of(agreed, sources) == agreed.end()) continue;
      ranked.emplace(same_size ? distance(expected, made->tensor.reshape(expected.shape())) : other_shape_distance,
                     node);
      if (ranked.size() == policy::most_ranked_export_tensors) break;
    }
    std::set<size_t> nodes;
    size_t first = SIZE_MAX;
    for (const auto& [gap, node] : ranked) {
      if (nodes.size() < policy::most_counterpart_candidates) nodes.insert(node);
      if (gap < other_shape_distance) first = std::min(first, node);
    }
    if (first != SIZE_MAX) nodes.insert(first);
    std::vector<std::string> names;
    for (const size_t node : nodes) names.push_back(substituter_.lost_output(node).value_or(NamedTensor{}).name);
    return names;
  }

  // The first lost results may be those of calls that the exporter merged with later ones, so those are tried too.
  std::optional<std::pair<size_t, Substitution>> find_cure(const CallAlignment& aligned) {
    size_t tried = 0;
    for (const size_t call : aligned.diverging()) {
      if (tried++ == policy::counterpart_search_depth) break;
      std::optional<Substitution> best;
      for (const std::string& result : aligned.calls()[call].results) {
        if (!aligned.is_lost(result)) continue;
        for (const std::string& tensor : candidates(aligned, call, result))
          substituter_.try_substitution(tensor, result, best);
      }
      if (best) return std::pair{call, std::move(*best)};
    }
    return std::nullopt;
  }

  // The nodes of the group that do its work, without those that only prepare shapes, indices or views.
  NodeSet working_nodes(const NodeSet& group) const {
    NodeSet nodes = group;
    std::erase_if(nodes, [&](size_t index) {
      const graph::Node& node = model().nodes()[index];
      return index != group.back() && (shapes_.contains(node.outputs.front()) || graph::only_rearranges(node));
    });
    return nodes;
  }

  Finding finding_of(const Call& call, const NodeSet& nodes) const {
    Finding finding{.kind = CulpritKind::call,
                    .culprit = substituter_.culprit_of(nodes),
                    .side = substituter_.aligner().test(),
                    .expects_other_model = true};
    for (std::string& description : finding.culprit.descriptions) description.insert(0, "in the export, ");
    finding.culprit.descriptions.insert(finding.culprit.descriptions.begin(), call_text(call.source));
    finding.culprit.source = call.source;
    // One line may run a whole Sequential, so the line alone does not make two calls the same.
    for (const std::string& name : {call.function, call.scope})
      finding.fault_keys.push_back(fmt::format("{}:{} {}", call.source.file, call.source.line, name));
    return finding;
  }

  std::string symptom(const NodeSet& nodes, const Replay& replay) const {
    const Tensor& expected = replay.expected.front().tensor;
    const Tensor& got = replay.got.front().tensor;
    if (expected.shape() != got.shape() || !is_float(got.dtype())) return "";
    const ErrorProfile noise = Noise(replay.rule.precision, replay.noise).of(replay.got.front().name, expected);
    const auto has_weights = [&](size_t index) { return graph::applies_weights(model(), index); };
    return scale_or_bias_symptom({.got = got,
                                  .expected = expected,
                                  .error = std::sqrt(statistics(expected, got).error_squares),
                                  .noise = noise.bands.empty() ? 0 : noise.bands.back().l2,
                                  .limit = replay.rule.limit()},
                                 std::ranges::count_if(nodes, has_weights) == 1);
  }

  Finding proved(const CallAlignment& aligned, size_t last, const Substitution& substitution) {
    // A view that has no tensor of its own was folded into the call that reads it, and is hardly what went wrong.
    std::set<size_t> layer = aligned.layer_ending_in(last);
    std::erase_if(layer, [&](size_t index) { return index != last && aligned.calls()[index].is_view; });
    const NodeSet group = substituter_.group_of(substitution.node);
    const NodeSet nodes = working_nodes(group);
    Finding finding = finding_of(aligned.calls()[*layer.begin()], nodes);
    const Replay& replay = finding.replay.emplace(substituter_.replay_of(group, substitution));
    finding.culprit.noise_ratio = replay.ratio;
    std::vector<std::string> lines = {
        fmt::format("The export has this call's inputs, and not its result: {}.", join(replay.symptoms(), "; "))};
    if (const std::string text = symptom(nodes, replay); !text.empty()) lines.push_back("What differs: " + text + ".");
    const std::string reason =
        export_reason(substituter_.aligner().test(), nodes, alignment().values, finding.culprit.descriptions.front());
    if (!reason.empty()) lines.push_back(reason);
    std::vector<std::string> others;
    for (auto call = std::next(layer.begin()); call != layer.end() && others.size() < most_shown_calls; ++call) {
      // A write is recorded once for each tensor that it changes.
      const std::string text = call_text(aligned.calls()[*call].source);
      if (text != finding.culprit.descriptions.front() && std::ranges::count(others, text) == 0) others.push_back(text);
    }
    if (!others.empty())
      lines.push_back("The same nodes stand for later calls, so the fault may be there: " + join(others, "; "));
    lines.push_back(fmt::format("Putting PyTorch's result in its place cures {}.",
                                substitution.after.diverging.empty() ? "the outputs" : "the nodes after it"));
    finding.culprit.detail = join(lines, "\n");
    return finding;
  }

  void add_unproved(Findings& findings, const CallAlignment& aligned) const {
    for (const size_t index : aligned.diverging()) {
      if (!aligned.is_first_to_diverge(index)) continue;
      const Call& call = aligned.calls()[index];
      Finding finding = finding_of(call, first_nodes_after(model(), alignment(), call.reads));
      finding.culprit.detail =
          "The export has this call's inputs, and its result is nowhere in the export. It goes astray at or after the "
          "node shown. Not proved: the result cures nothing in the place of a tensor of the export.";
      add_finding(findings.found, std::move(finding));
      findings.reason = "The calls that depend on this result could not be checked.";
    }
    if (!aligned.diverging().empty()) return;
    if (aligned.has_untraced_output()) {
      findings.answer = LocationAnswer::inconclusive;
      findings.reason = fmt::format(
          "Inconclusive: the data leaves PyTorch, as through .numpy() or .item(), where an exporter cannot follow it. "
          "The last call seen is {}.",
          call_text(aligned.calls().back().source));
      return;
    }
    Culprit culprit = substituter_.culprit_of(first_nodes_after(model(), alignment(), {}));
    culprit.descriptions.front().insert(0, "in the export, ");
    culprit.detail =
        "The export has every call's result, and then goes on with this, which no call of the model does. Look for "
        "code "
        "that runs only under export.";
    findings.found.push_back({CulpritKind::call, culprit, std::nullopt, substituter_.aligner().test()});
  }

  Substituter substituter_;
  std::set<std::string> shapes_;  // The export's tensors that depend on sizes alone.
};

}  // namespace

bool can_align_calls(const CheckRun& check_run) {
  return check_run.reference->side().backend->capabilities().trace_calls && check_run.test->side().graph;
}

Findings locate_in_calls(const CheckRun& check_run, const Settings& settings) {
  return CallSearch(check_run, settings).run();
}

}  // namespace twinrun
