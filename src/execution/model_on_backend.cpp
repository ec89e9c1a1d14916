#include "execution/model_on_backend.h"

#include <algorithm>

#include "core/fail.h"
#include "core/url.h"
#include "data/binding.h"
#include "execution/derived_files.h"
#include "execution/footprint.h"
#include "execution/held_files.h"
#include "execution/memory_budget.h"
#include "execution/streaming.h"
#include "formats/openvino_ir.h"
#include "graph/classical.h"
#include "graph/facts.h"
#include "model/folder.h"
#include "model/foreign_formats.h"
#include "model/format.h"
#include "model/metadata.h"
#include "model/source.h"
#include "model/whole.h"
#include "runtime/built_ins.h"
#include "runtime/registry.h"
#include "runtime/remote.h"
#include "runtime/spec.h"
#include "store/releases.h"

namespace twinrun {
namespace {

// A folder may hold a model in several formats. The back end decides, or else the original is the reference.
std::vector<FormatKind> wanted_formats(const ModelOnBackend& side, bool is_reference) {
  using enum FormatKind;
  if (!side.backend && is_reference) return {pytorch, onnx, openvino_ir, gguf, ncnn, litert, executorch};
  if (!side.backend) return {onnx, openvino_ir, gguf, pytorch, ncnn, litert, executorch};
  const Capabilities capabilities = side.backend->capabilities();
  std::vector<FormatKind> wanted;
  for (const ModelFormat& format : model_formats()) {
    if (format.name == capabilities.own_format) wanted.push_back(format.kind);
  }
  // A user's program gets the folder itself.
  if (capabilities.takes_onnx && capabilities.keeps_process) wanted.push_back(FormatKind::onnx);
  return wanted;
}

void fetch_into(ModelOnBackend& side, bool is_reference, const Settings& settings) {
  const std::vector<FormatKind> wanted = wanted_formats(side, is_reference);
  const store::Stored stored = fetch_model(side.model, settings, wanted);
  if (stored.lease || is_url(side.model.native())) side.source = without_secrets(side.model);
  std::tie(side.model, side.lease) = std::tie(stored.path, stored.lease);
  if (fs::is_directory(side.model) && !wanted.empty()) side.model = main_file(side.model, wanted);
  const ModelFormat* format = format_of(side.model);
  if (settings.allow_code && (fs::is_directory(side.model) || (format != nullptr && format->holds_code)))
    side.overrides.emplace_back("allow_code", "on");
  if (!fs::exists(model_file(side.model)))
    fail_input("cannot read the model {}: there is no such file{}", model_file(side.model).string(),
               advice_on_missing_file(side.spec, side.model));
}

// A model can stay on another machine only if its runtime alone reads it.
void require_opaque_format(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  if (has_format(side.model, FormatKind::onnx) || has_format(side.model, FormatKind::openvino_ir) ||
      (capabilities.assumes_onnx && !is_own_format(side.model, capabilities)))
    fail_input("twinrun reads the graph of {}, so the file must be on this machine. Name a copy here",
               side.model.string());
}

// The usual mistake is to give only the export, and to name the framework that it came from as the reference.
void require_takes_onnx(const ModelOnBackend& side, const Capabilities& capabilities) {
  for (const ModelFormat& format : model_formats()) {
    if (!capabilities.takes_onnx && format.name == capabilities.own_format)
      fail_input("{} cannot run {}. Give the {} model first, as in: twinrun compare net{} net.onnx", side.spec.name,
                 side.model.string(), format.name, format.extensions.front());
  }
}

// A suite trusts a file by its name, so one that is named as a plain graph must not reach a loader that runs code.
void require_no_disguise(const ModelOnBackend& side, const Capabilities& capabilities) {
  const ModelFormat* named = format_of(side.model);
  const auto own = std::ranges::find(model_formats(), capabilities.own_format, &ModelFormat::name);
  if (named != nullptr && !named->holds_code && own != model_formats().end() && own->holds_code)
    fail_input("{} cannot run {}, which is named as a model in {}. Use the back end {}", side.spec.name,
               side.model.string(), named->name, named->backend);
}

void open_held_files(ModelOnBackend& side) {
  side.held = side.backend->capabilities().held_files ? std::make_shared<HeldFiles>(side) : nullptr;
}

void name_server(ModelOnBackend& side, bool is_reference) {
  if (is_reference)
    fail_input("a server gives only its likeliest tokens, so it cannot be the reference. Give it with --test");
  side.model = without_secrets(side.spec.option("url").value_or(""));
}

// Integer kernels need their weights packed.
bool has_float_weights(const ModelOnBackend& side) {
  return side.graph && !graph::is_quantized(*side.graph) && !is_integer(graph::weight_precision(*side.graph));
}

}  // namespace

ModelOnBackend ModelOnBackend::with(const graph::Model& other) const {
  ModelOnBackend side = *this;
  side.graph = other;
  side.derived = true;
  return side;
}

ModelOnBackend ModelOnBackend::with(const Option& override) const {
  ModelOnBackend side = *this;
  side.overrides.push_back(override);
  return side;
}

ModelOnBackend ModelOnBackend::alone() const {
  const auto option = backend->capabilities().runs_alone;
  return option ? with(*option) : *this;
}

ModelOnBackend ModelOnBackend::with_mapped_weights() const {
  const Capabilities capabilities = backend->capabilities();
  ModelOnBackend side = *this;
  side.leaves_weights_mapped = capabilities.follows_graph && capabilities.maps_weight_files &&
                               capabilities.leaves_weights_mapped && derived_files && is_large(*this) &&
                               has_float_weights(*this);
  return side;
}

ModelOnBackend ModelOnBackend::with_model_of(const ModelOnBackend& other) const {
  ModelOnBackend side = *this;
  side.model = other.model;
  side.graph = other.graph;
  side.derived = other.derived;
  side.source = other.source;
  side.lease = other.lease;
  side.held = other.held;
  side.metadata = other.metadata;
  if (!derived_files) side.derived_files = other.derived_files;
  if (!memory) side.memory = other.memory;
  side.leaves_weights_mapped = leaves_weights_mapped && has_float_weights(other);
  return side;
}

ModelOnBackend ModelOnBackend::with_part(const fs::path& file) const {
  ModelOnBackend side = *this;
  side.model = file;
  side.derived = false;
  side.derived_files = std::make_shared<DerivedFiles>();
  if (graph) side.graph = graph::Model::load(file);
  require_whole(file);
  open_held_files(side);
  side.leaves_weights_mapped = leaves_weights_mapped && has_float_weights(side);
  return side;
}

bool ModelOnBackend::is_converted() const {
  return !graph && backend->capabilities().may_move_channels && is_own_format(model, backend->capabilities());
}

const fs::path& ModelOnBackend::place() const { return held ? held->folder() : model; }

bool ModelOnBackend::holds_state() const {
  if (held) return held->holds_state();
  return has_format(model, FormatKind::openvino_ir) && is_own_format(model, backend->capabilities()) &&
         read_ir_summary(model).operators.contains("ReadValue");
}

const graph::Model& ModelOnBackend::onnx() const {
  if (!graph) fail_runtime("{} is not an ONNX model", model.string());
  return *graph;
}

std::vector<fs::path> ModelOnBackend::files() const {
  std::vector<fs::path> found = graph ? graph->files() : model_files(model);
  for (const auto& [key, value] : spec.options) {
    if (key == "weights" || key == "plugin") found.emplace_back(value);
  }
  return found;
}

std::shared_ptr<Backend> backend_for(const BackendSpec& spec, const Settings& settings) {
  const auto own = settings.backends.find(spec.name);
  return own != settings.backends.end()
             ? own->second(spec)
             : make_backend(spec, {settings.timeout_s, settings.memory_bytes}, settings.cache_folder,
                            [&] { return store::install_release(spec, settings); });
}

ModelOnBackend open_model(const fs::path& model, std::string spec, bool is_reference, const Settings& settings) {
  ModelOnBackend side{.spec = spec.empty() ? BackendSpec() : parse_backend(spec),
                      .derived_files = std::make_shared<DerivedFiles>()};
  side.model = side.spec.option("model").value_or(model);
  if (!spec.empty()) side.backend = backend_for(side.spec, settings);
  if (path_on_host(side.spec, side.model)) {
    require_opaque_format(side);
  } else if (spec.empty() || side.backend->capabilities().loads_file) {
    fetch_into(side, is_reference, settings);
  }
  if (spec.empty()) {
    spec = default_backend(side.model, is_reference);
    side.spec = parse_backend(spec);
    side.backend = backend_for(side.spec, settings);
  }
  side.label = label_of(side.spec, spec);
  const Capabilities capabilities = side.backend->capabilities();
  if (capabilities.is_served) {
    name_server(side, is_reference);
  } else if (has_format(side.model, FormatKind::onnx) ||
             (capabilities.assumes_onnx && !is_own_format(side.model, capabilities))) {
    require_takes_onnx(side, capabilities);
    if (!has_format(side.model, FormatKind::onnx)) refuse_foreign_format(side.model);
    side.graph = graph::Model::load(side.model);
    if (const auto numeric = graph::with_numeric_outputs(*side.graph)) side = side.with(*numeric);
    require_tensors(side.onnx().outputs(), "output", side.model);
  } else {
    require_no_disguise(side, capabilities);
    if (is_own_format(side.model, capabilities) && !path_on_host(side.spec, side.model)) require_whole(side.model);
  }
  if (const auto weights = side.spec.option("weights"); weights && fs::is_regular_file(*weights))
    require_whole_weights(*weights);
  open_held_files(side);
  if (capabilities.loads_file) side.metadata = read_metadata(side.model, side.graph);
  return side;
}

ModelOnBackend on_plain_runtime(const ModelOnBackend& side, const Settings& settings) {
  const std::string label = plain_runtime_spec;
  const BackendSpec spec = parse_backend(label);
  const ModelOnBackend plain =
      ModelOnBackend{
          .spec = spec, .label = label, .backend = make_backend(spec, {settings.timeout_s, settings.memory_bytes})}
          .with_model_of(side)
          .with_mapped_weights();
  return plain.memory ? streamed_beyond(plain, plain.memory->bytes(), settings.progress) : plain;
}

ModelOnBackend on_reference_runtime(const ModelOnBackend& reference, const ModelOnBackend& test,
                                    const Settings& settings) {
  return reference.can_cut() ? reference.with_model_of(test) : on_plain_runtime(test, settings);
}

bool same_model(const ModelOnBackend& a, const ModelOnBackend& b) {
  std::error_code ignored;
  return (a.model == b.model || fs::equivalent(a.model, b.model, ignored)) &&
         a.spec.option("weights") == b.spec.option("weights");
}

}  // namespace twinrun
