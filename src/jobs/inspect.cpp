// The inspect and backends commands.
#include <algorithm>

#include "core/arrays.h"
#include "core/text.h"
#include "core/url.h"
#include "data/provenance.h"
#include "execution/runner.h"
#include "formats/openvino_ir.h"
#include "graph/facts.h"
#include "model/format.h"
#include "model/metadata.h"
#include "model/source.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

void inspect_onnx(InspectResult& result, const fs::path& path) {
  const graph::Model model = graph::Model::load(path);
  result.properties = model.properties();
  result.properties["weights"] = to_string(graph::weight_precision(model));
  result.precision = graph::is_quantized(model) ? Precision::int8 : graph::float_precision(model);
  result.inputs = model.inputs();
  result.outputs = model.outputs();
  result.operators = graph::count_operators(model);
  result.provenance.files = hash_files(model.files());
}

void inspect_ir(InspectResult& result, const fs::path& path) {
  IrSummary summary = read_ir_summary(path);
  const OwnPrecision own = own_precision_of(summary);
  result.properties["weights"] = own.unknown_format.empty() ? to_string(own.weights) : own.unknown_format;
  result.precision = own.quantized ? Precision::int8 : own.weights;
  result.inputs = std::move(summary.inputs);
  result.outputs = std::move(summary.outputs);
  result.operators = std::move(summary.operators);
  result.provenance.files = hash_files(model_files(path));
}

// For a format that only its own runtime can read. The outputs of such a model are known only after a run.
void inspect_by_loading(InspectResult& result, const fs::path& path, const Settings& settings) {
  Runner runner(open_model(path, "", true, settings));
  result.format = runner.side().spec.name + " " + runner.info().version;
  result.properties = runner.info().settings;
  result.precision = runner.own_precision().floats;
  // A GGUF file is known by the type of its weights.
  if (has_format(path, FormatKind::gguf)) result.precision = runner.own_precision().weights;
  result.operators = runner.info().operators;
  result.provenance.files = hash_files(runner.side().files());
  const auto signature = runner.signature();
  if (!signature) {
    result.properties["inputs"] = "not declared in this kind of file";
    return;
  }
  result.inputs = signature->ports;
  try {
    const Tensors outputs = runner.run(open_inputs({}, {*signature}, 0).at(0).tensors);
    std::ranges::transform(outputs, std::back_inserter(result.outputs), port_of);
    result.properties["outputs"] = "as seen on one seeded sample";
  } catch (const Error& error) {
    result.properties["outputs"] = std::string("not known, as a seeded sample failed: ") + error.what();
  }
}

}  // namespace

InspectResult inspect(const fs::path& source, const Settings& settings) {
  const store::Stored stored = fetch_model(source, settings);
  const fs::path& model = stored.path;
  InspectResult result{.model = without_secrets(source), .provenance = this_machine()};
  if (const ModelFormat* format = format_of(model)) result.format = format->name;
  if (has_format(model, FormatKind::onnx)) {
    inspect_onnx(result, model);
  } else if (has_format(model, FormatKind::openvino_ir)) {
    inspect_ir(result, model);
  } else {
    inspect_by_loading(result, model, settings);
  }
  if (const auto metadata = read_metadata(model)) {
    result.properties["task"] = metadata->task;
    result.properties["classes"] = join(metadata->classes, ", ");
    result.properties["picture size"] = fmt::format("{}x{}", metadata->size[0], metadata->size[1]);
  }
  return result;
}

BackendsResult backends(const Settings& settings) {
  BackendsResult result{.backends = probe_backends(settings.timeout_s), .provenance = this_machine()};
  for (const auto& [name, factory] : settings.backends)
    result.backends.push_back({name, true, "", "supplied by the calling program"});
  return result;
}

}  // namespace twinrun
