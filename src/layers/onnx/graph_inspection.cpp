#include "layers/onnx/graph_inspection.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "data/provenance.h"
#include "graph/weight_variants.h"
#include "layers/onnx/flaws.h"
#include "layers/onnx/kernels.h"
#include "layers/onnx/overflows.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

// The reference's own back end, if that runs a graph as it is written and can measure its noise.
ModelOnBackend on_trusted_runtime(const ModelOnBackend& reference, const ModelOnBackend& side,
                                  const Settings& settings) {
  const Capabilities capabilities = reference.backend->capabilities();
  const bool is_trusted = capabilities.follows_graph && capabilities.perturbation == Perturbation::graph_operator;
  const ModelOnBackend trusted = is_trusted ? reference.with_model_of(side) : on_plain_runtime(side, settings);
  // Otherwise this CPU's fault would be laid on the file.
  return cpu_may_saturate(this_machine().cpu) ? trusted.with(graph::with_unsigned_weights(side.onnx(), false))
                                              : trusted;
}

// A program may leave its outputs unnamed, and then gives them in the model's order.
std::string declared_name(const ModelOnBackend& side, const std::string& name) {
  for (size_t i = 0; side.graph && !side.graph->is_output(name) && i < side.graph->outputs().size(); ++i) {
    if (name == fmt::format("output_{}", i)) return side.graph->outputs()[i].name;
  }
  return name;
}

ProvedCause saturation_cause(const std::string& proof, const std::string& node) {
  return {CauseKind::int8_saturation,
          "this CPU has no VNNI, so sums of uint8 times int8 saturate at 16 bits: with the same weights stored as "
          "uint8, " +
              proof,
          "Quantize with 7-bit weights (reduce_range, or twinrun quantize --weight-bits 7) or with uint8 weights, or "
          "run on a CPU with VNNI. ONNX Runtime also has the session setting session.x64quantprecision=1.",
          {},
          node};
}

class GraphInspection {
 public:
  explicit GraphInspection(const LayerTask& task)
      : task_(task),
        trusted_(on_trusted_runtime(task.reference.side, task.test.side, task.settings)),
        tracer_({trusted_}, false, task.settings),
        sample_(task.samples.at(task.index)),
        trace_(tracer_.run(sample_.tensors)) {
    for (Pair& pair : task_.outputs)
      pair = {declared_name(task.reference.side, pair.reference), declared_name(task.test.side, pair.test)};
    for (NamedTensor& each : task_.given) each.name = declared_name(task.test.side, each.name);
    std::erase_if(task_.outputs, [&](const Pair& pair) { return !model().is_output(pair.test); });
  }

  LayerReport run(bool may_saturate) {
    if (!same_model(task_.reference.side, task_.test.side)) add_conversion();
    add_overflows();
    if (task_.outputs.empty()) {
      report_.gap = "the test side's outputs are not those that its model declares";
    } else {
      add_kernels(may_saturate);
    }
    for (LayerFault& fault : report_.faults) add_inputs(fault);
    if (!report_.faults.empty())
      std::erase_if(report_.causes, [](const ProvedCause& each) { return each.kind == CauseKind::lossy; });
    if (report_.sample.empty()) report_.sample = sample_.name;
    report_.reference = task_.reference.side;
    report_.trusted = trusted_;
    report_.test = task_.test.side;
    report_.precision =
        std::max(is_integer(task_.rule.precision) ? Precision::fp16 : task_.rule.precision, Precision::fp16);
    report_.is_proved = true;
    report_.rows.clear();
    return std::move(report_);
  }

 private:
  const graph::Model& model() const { return task_.test.side.onnx(); }

  void add_conversion() {
    LayerTask task = task_;
    if (task.reference.side.graph)
      task.reference = {on_trusted_runtime(task.reference.side, task.reference.side, task.settings)};
    if (!task.reference.takes_substitutes()) {
      report_.gap = "the reference cannot be run on the test model's tensors, as PyTorch, an ONNX model and an IR can";
      return;
    }
    const auto flaw_of = [&](const LayerPair& layer) {
      return conversion_flaw(model(), places_of(trace_, layer.nodes));
    };
    report_ = judge_layers(task, tracer_, {!task.samples.seeded, task.has_failed ? &task.given : nullptr, flaw_of}, {});
  }

  // An overflow does not show in a CPU's outputs, so every sample may be the one that has it.
  void add_overflows() {
    const auto is_half = [](const NamedTensor& each) { return each.tensor.dtype() == DType::float16; };
    if (std::ranges::none_of(trace_.stored(), is_half)) return;
    std::vector<std::string> outputs;
    for (const Pair& pair : task_.outputs) outputs.push_back(pair.test);
    std::vector<LayerFault> faults = find_hidden_overflows(trusted_, trace_.stored(), outputs);
    const size_t count = std::min(task_.samples.size(), policy::most_overflow_samples);
    for (size_t index = 0; index < count && faults.empty(); ++index) {
      if (index == task_.index) continue;
      const Sample sample = task_.samples.at(index);
      faults = find_hidden_overflows(trusted_, tracer_.run(sample.tensors).stored(), outputs);
      for (LayerFault& fault : faults) fault.summary += ", on " + sample.name;
    }
    if (faults.empty()) {
      if (count < task_.samples.size())
        report_.notes.push_back(fmt::format("Overflows in fp16 were looked for on the first {} samples only.", count));
      return;
    }
    const std::string& node = faults.front().culprit.nodes.front();
    report_.causes.push_back(
        {CauseKind::overflow,
         fmt::format("at {}, {}. A CPU runtime keeps them in fp32 between nodes, but a GPU does not", node,
                     faults.front().summary),
         overflow_advice(model(), faults.front().layer.nodes.front()),
         {},
         node});
    std::swap(report_.faults, faults);
    add_unless_blamed(std::move(faults));
  }

  // A kernel may read a layer whose scales contradict each other in its own way. The fault is still the file's. And
  // after an overflow, a layer reads other values when it runs alone than the CPU had kept for it.
  void add_unless_blamed(std::vector<LayerFault> faults) {
    std::erase_if(faults, [&](const LayerFault& later) {
      return std::ranges::any_of(report_.faults, [&](const LayerFault& known) {
        return std::ranges::find_first_of(later.layer.nodes, known.layer.nodes) != later.layer.nodes.end() ||
               (known.kind == LayerFaultKind::overflow &&
                graph::computed_from(model(), known.layer.tensor).contains(later.layer.tensor));
      });
    });
    std::ranges::move(faults, std::back_inserter(report_.faults));
  }

  // The largest relative error of these outputs against the trusted runtime's.
  double error_against_trusted(const Tensors& outputs) const {
    double error = 0;
    for (const Pair& pair : task_.outputs) {
      const Tensor& expected = at(trace_.stored(), pair.test);
      const Tensor& got = at(outputs, pair.test);
      if (!identical(expected, got))
        error = std::max(
            {error, 1e-30, got.shape() == expected.shape() ? statistics(expected, got).relative_l2() : INFINITY});
    }
    return error;
  }

  void add_kernels(bool may_saturate) {
    const double error = error_against_trusted(task_.given);
    if (error == 0) return;
    if (!task_.test.side.can_cut()) {
      if (report_.gap.empty())
        report_.gap = "the test side cannot run parts of a model, so its kernels could not be judged one by one";
      return;
    }
    const auto judge_on = [&](const ModelOnBackend& runtime) {
      LayerTask task = task_;
      task.reference = {trusted_};
      task.test = {runtime};
      for (Pair& pair : task.outputs) pair.reference = pair.test;
      return judge_kernels(task, trace_, report_.output_error);
    };
    LayerReport kernels;
    try {
      kernels = judge_on(task_.test.side);
    } catch (const Error&) {
      if (report_.faults.empty()) throw;  // A runtime that cannot run the cuts must not cost what is known of the file.
    }
    const size_t known = report_.faults.size();
    // Beside a fault of the file, a kernel that gives a small part of the error would only lead away from it.
    std::erase_if(kernels.faults,
                  [&](const LayerFault& each) { return known > 0 && each.share < policy::main_fault_share; });
    add_unless_blamed(kernels.faults);
    if (may_saturate) {
      const ModelOnBackend cured = task_.test.side.with(graph::with_unsigned_weights(model(), true));
      if (report_.faults.size() > known && judge_on(cured).faults.empty())
        report_.causes.push_back(saturation_cause("every node is right", report_.faults[known].culprit.nodes.back()));
      // Saturation can be slight in every layer, and still add up to outputs that mismatch.
      if (report_.faults.empty() && task_.has_failed && report_.causes.empty() &&
          error_against_trusted(Runner(cured).run(sample_.tensors)) <= std::min(error / 2, report_.output_error))
        report_.causes.push_back(saturation_cause("the runtime adds nothing to the error of the conversion", ""));
    }
    std::ranges::move(kernels.layers, std::back_inserter(report_.layers));
    std::ranges::move(kernels.notes, std::back_inserter(report_.notes));
    if (report_.gap.empty()) report_.gap = kernels.gap;
  }

  void add_inputs(LayerFault& fault) const {
    if (fault.result.size() == 0 || (!fault.is_kernel && report_.sample != sample_.name)) return;
    for (const std::string& name : graph::boundary(model(), fault.layer.nodes).inputs)
      fault.inputs.push_back({name, copy(at(trace_.stored(), name))});
  }

  LayerTask task_;
  ModelOnBackend trusted_;
  Tracer tracer_;
  Sample sample_;
  Trace trace_;
  LayerReport report_;
};

}  // namespace

LayerReport inspect_graph(const LayerTask& task, bool may_saturate) { return GraphInspection(task).run(may_saturate); }

}  // namespace twinrun
