#include "diagnosis/locate/calls.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "diagnosis/locate/alignment.h"
#include "diagnosis/locate/layer_status.h"
#include "graph/describe.h"

namespace twinrun {
namespace {

// One call of the PyTorch model, as python/twinrun/workers/torch_calls.py records it.
struct Call {
  Source source;
  std::vector<std::string> reads;
  std::vector<std::string> results;
};

// The recorded calls of one sample, aligned with the tensors of the export.
class CallAlignment {
 public:
  CallAlignment(const CheckRun& check_run, const Tensors& inputs, const Settings& settings)
      : aligner_(check_run, inputs, settings), alignment_(aligner_.align({})) {
    const Tensor& text = at(aligner_.reference_values(), "twinrun.calls");
    const Json trace = parse_json({reinterpret_cast<const char*>(text.data()), text.nbytes()}, "the record of calls");
    for (const Json& call : trace.at("calls")) {
      calls_.push_back({{call.at("text"), call.at("file"), call.at("line")}, call.at("reads"), call.at("results")});
      for (const std::string& result : calls_.back().results) producers_[result] = calls_.size() - 1;
    }
    if (calls_.empty()) fail_runtime("no call of the model could be seen, as is so with TorchScript");
    for (const auto& [name, value] : alignment_.values) {
      const auto found = alignment_.counterparts.find(name);
      for (size_t i = 0; found != alignment_.counterparts.end() && i < found->second.equals.size(); ++i)
        exported_[found->second.equals[i]].push_back(name);
    }
    std::vector<std::string> open;
    for (const Pair& pair : check_run.accumulator.pairing().pairs) {
      if (!aligner_.judge_against(pair.reference, at(alignment_.values, pair.test)).passed)
        open.push_back(trace.at("outputs").value(pair.reference, ""));
    }
    has_untraced_output_ = std::ranges::count(open, "") > 0;
    find_diverging(open);
  }

  Findings findings() const {
    Findings findings{alignment_.diverging.empty() ? LocationAnswer::none : LocationAnswer::found};

    for (const size_t index : diverging_) {
      if (!is_first_to_diverge(index)) continue;
      findings.found.push_back({CulpritKind::call, call_culprit(index, first_nodes_after(calls_[index].reads)),
                                std::nullopt, aligner_.test()});
    }
    if (!findings.found.empty()) {
      findings.reason = "The calls that depend on this result could not be checked.";
    } else if (has_untraced_output_) {
      findings.answer = LocationAnswer::inconclusive;
      findings.reason = fmt::format(
          "Inconclusive: the data leaves PyTorch, as through .numpy() or .item(), where an "
          "exporter cannot follow it. "
          "The last call seen is {}, at {}:{}.",
          calls_.back().source.call, calls_.back().source.file, calls_.back().source.line);
    } else if (!alignment_.diverging.empty()) {
      Culprit culprit = culprit_of({alignment_.diverging.front()});
      culprit.detail =
          "The export has every call's result, and then goes on with this, which no call of the model does. Look for "
          "code that runs only under export.";
      findings.found.push_back({CulpritKind::call, culprit, std::nullopt, aligner_.test()});
    }
    return findings;
  }

  std::vector<Layer> layers() const {
    std::vector<Layer> layers;
    std::set<size_t> claimed;
    for (size_t index = 0; index < calls_.size(); ++index) {
      const Call& call = calls_[index];
      Layer layer{.description = call.source.call, .max_abs_error = NAN, .relative_l2 = NAN, .source = call.source};
      LayerStatus status = LayerStatus::no_node;
      for (const std::string& result : call.results) {
        if (claim(layer, result, claimed)) status = LayerStatus::ok;
      }
      if (diverging_.contains(index)) status = is_first_to_diverge(index) ? LayerStatus::made : LayerStatus::inherited;
      if (status == LayerStatus::made) layer.nodes = culprit_of(first_nodes_after(call.reads)).nodes;
      layer.status = to_string(status);
      if (!layer.nodes.empty()) layer.node = layer.nodes.back();
      layers.push_back(layer);
    }
    return layers;
  }

 private:
  const graph::Model& model() const { return aligner_.test().onnx(); }
  // Whether the value is the result of a call, and no tensor of the export equals it.
  bool is_lost(const std::string& value) const { return producers_.contains(value) && !exported_.contains(value); }
  bool is_first_to_diverge(size_t call) const {
    return std::ranges::none_of(calls_[call].reads, [&](const auto& read) { return is_lost(read); });
  }

  // Walks back from the wrong outputs, and collects the calls whose results the export lacks.
  void find_diverging(std::vector<std::string> open) {
    while (!open.empty()) {
      const std::string value = open.back();
      open.pop_back();
      if (is_lost(value) && diverging_.insert(producers_.at(value)).second)
        std::ranges::copy(calls_[producers_.at(value)].reads, std::back_inserter(open));
    }
  }

  // The export's first diverging nodes that read these values. If none reads them, it is the first diverging node of
  // all.
  graph::NodeSet first_nodes_after(const std::vector<std::string>& values) const {
    graph::NodeSet nodes;
    for (const size_t index : alignment_.diverging) {
      const auto has_value = [&](const std::string& read) {
        const auto found = alignment_.counterparts.find(read);
        return found != alignment_.counterparts.end() &&
               std::ranges::find_first_of(found->second.equals, values) != found->second.equals.end();
      };
      const auto is_sound = [&](const std::string& read) {
        return model().is_constant(read) || alignment_.counterparts.contains(read);
      };
      const auto& reads = model().nodes()[index].reads;
      if (std::ranges::any_of(reads, has_value) && (nodes.empty() || std::ranges::all_of(reads, is_sound)))
        nodes.push_back(index);
    }
    if (nodes.empty() && !alignment_.diverging.empty()) nodes = {alignment_.diverging.front()};
    return nodes;
  }

  Culprit culprit_of(const graph::NodeSet& nodes) const {
    Culprit culprit{.noise_ratio = NAN};
    for (const size_t index : nodes) {
      culprit.nodes.push_back(model().nodes()[index].name);
      culprit.descriptions.push_back("in the export, " + graph::describe(model(), index, alignment_.values));
    }
    return culprit;
  }

  Culprit call_culprit(size_t index, const graph::NodeSet& nodes) const {
    const Call& call = calls_[index];
    Culprit culprit = culprit_of(nodes);
    culprit.source = call.source;
    culprit.descriptions.insert(culprit.descriptions.begin(),
                                fmt::format("{}, at {}:{}", call.source.call, call.source.file, call.source.line));
    culprit.detail =
        "The export has this call's inputs, and its result is nowhere in the export. It goes astray at or after the "
        "node shown.";
    // A correct export also lacks this result if it folds the batch normalisation that follows, so either call may be
    // the wrong one.
    if (index + 1 < calls_.size() && diverging_.contains(index + 1) && calls_[index + 1].reads == call.results &&
        calls_[index + 1].source.call.find("batch_norm") != std::string::npos) {
      culprit.detail +=
          " The fault may also be in the next call, which exporters fold into it: " + calls_[index + 1].source.call;
    }
    return culprit;
  }

  // Gives the layer the nodes that lead to this result, except those that an earlier call has claimed. Returns false if
  // no unclaimed node produces the result.
  bool claim(Layer& layer, const std::string& result, std::set<size_t>& claimed) const {
    if (!exported_.contains(result)) return false;
    const Shape& shape = at(aligner_.reference_values(), result).shape();
    const auto is_new = [&](const std::string& tensor) {
      const auto producer = model().producer(tensor);
      return producer && !claimed.contains(*producer) && at(alignment_.values, tensor).shape() == shape;
    };
    const std::vector<std::string>& equals = exported_.at(result);
    const auto tensor = std::ranges::find_if(equals, is_new);
    if (tensor == equals.end()) return false;
    for (const size_t index : graph::boundary_between(model(), {}, {*tensor}).nodes) {
      if (!model().nodes()[index].constant && claimed.insert(index).second)
        layer.nodes.push_back(model().nodes()[index].name);
    }
    const Judgement& judgement = alignment_.counterparts.at(*tensor).judgement;
    layer.tensor = *tensor;
    layer.noise_ratio = judgement.ratio;
    layer.max_abs_error = judgement.statistics.max_abs_error;
    layer.relative_l2 = judgement.statistics.relative_l2();
    return true;
  }

  Aligner aligner_;
  Alignment alignment_;
  std::vector<Call> calls_;
  std::map<std::string, size_t> producers_;  // From a recorded value to the call that returned it.
  // From a recorded value to the ONNX tensors that equal it.
  std::map<std::string, std::vector<std::string>> exported_;
  std::set<size_t> diverging_;        // Indices into calls_.
  bool has_untraced_output_ = false;  // A wrong output comes from no call that was seen.
};

}  // namespace

bool can_align_calls(const CheckRun& check_run) {
  return check_run.reference->side().backend->capabilities().trace_calls && check_run.test->side().graph;
}

Findings locate_in_calls(const CheckRun& check_run, const Settings& settings) {
  return CallAlignment(check_run, check_run.accumulator.failed_samples().front().sample.tensors, settings).findings();
}

std::vector<Layer> call_layers(const CheckRun& check_run, const Tensors& inputs, const Settings& settings) {
  return CallAlignment(check_run, inputs, settings).layers();
}

}  // namespace twinrun
