#include "jobs/engine/side.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/url.h"
#include "data/binding.h"
#include "formats/openvino_ir.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "jobs/engine/derived_files.h"
#include "jobs/engine/model_source.h"
#include "runtime/registry.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

bool takes_only_onnx(const BackendSpec& spec, const fs::path& model) {
  return spec.name == "onnx-reference" || spec.name == "opencv" ||
         (spec.name == "onnxruntime" && extension_of(model) != ".ort");
}

// An optimiser may treat external weights otherwise, so a side that has one gets its cuts as single files.
bool can_share_weights(const Side& side) {
  if (!side.derived || !side.derived_files || side.spec.name != "onnxruntime") return false;
  const Capabilities capabilities = side.backend->capabilities();
  return capabilities.perturbation == Perturbation::graph_operator &&
         (capabilities.follows_graph || std::ranges::count(side.overrides, Option{"opt", "none"}) > 0);
}

void restore_rank(Tensor& tensor, const Port& declared) {
  if (!declared.axes || declared.axes->size() >= 2 || tensor.shape().size() > 2) return;
  const auto count = static_cast<int64_t>(tensor.size());
  if (declared.axes->empty() && count == 1) tensor = tensor.reshape({});
  if (declared.axes->size() == 1 && std::ranges::count(tensor.shape(), count) > 0) tensor = tensor.reshape({count});
}

OwnPrecision own_precision_of(const Side& side, const SessionInfo& info) {
  if (side.graph)
    return {graph::float_precision(*side.graph), graph::weight_precision(*side.graph),
            graph::is_quantized(*side.graph)};
  if (extension_of(side.model) == ".xml" && side.spec.name == "openvino") {
    const IrSummary summary = read_ir_summary(side.model);
    return {.weights = summary.weights, .quantized = summary.operators.contains("FakeQuantize")};
  }
  const auto stored = info.settings.contains("weights") ? parse_precision(info.settings.at("weights")) : std::nullopt;
  return {stored.value_or(Precision::fp32), stored.value_or(Precision::fp32)};
}

}  // namespace

// A whole command line is too long for a headline.
std::string label_of(const BackendSpec& spec, const std::string& text) {
  if (const auto name = spec.option("name")) return *name;
  if (spec.name != "exec") return without_secrets(text);
  std::vector<std::string> words = split_words(spec.command);
  const bool interpreted = words.size() > 1 && (extension_of(words[1]) == ".py" || extension_of(words[1]) == ".sh");
  return "exec:" + fs::path(words[interpreted ? 1 : 0]).filename().string();
}

Side Side::with(const graph::Model& other) const {
  Side side = *this;
  side.graph = other;
  side.derived = true;
  return side;
}

Side Side::with(const Option& override) const {
  Side side = *this;
  side.overrides.push_back(override);
  return side;
}

Side Side::alone() const {
  const auto option = backend->capabilities().runs_alone;
  return option ? with(*option) : *this;
}

Side Side::with_model_of(const Side& other) const {
  Side side = *this;
  side.model = other.model;
  side.graph = other.graph;
  side.derived = other.derived;
  side.source = other.source;
  side.lease = other.lease;
  if (!derived_files) side.derived_files = other.derived_files;
  return side;
}

const graph::Model& Side::onnx() const {
  if (!graph) fail_runtime("{} is not an ONNX model", model.string());
  return *graph;
}

std::vector<fs::path> Side::files() const {
  std::vector<fs::path> found = graph ? graph->files() : std::vector{model_file(model)};
  if (extension_of(model) == ".xml") found.push_back(fs::path(model).replace_extension(".bin"));
  for (const auto& [key, value] : spec.options) {
    if (key == "weights" || key == "plugin") found.emplace_back(value);
  }
  return found;
}

std::shared_ptr<Backend> backend_for(const BackendSpec& spec, const Settings& settings) {
  const auto own = settings.backends.find(spec.name);
  return own != settings.backends.end()
             ? own->second(spec)
             : make_backend(spec, {settings.timeout_s, settings.memory_bytes}, settings.cache_folder);
}

Side make_side(const fs::path& model, std::string spec, bool is_reference, const Settings& settings) {
  Side side{.spec = spec.empty() ? BackendSpec() : parse_backend(spec),
            .derived_files = std::make_shared<DerivedFiles>()};
  side.model = side.spec.option("model").value_or(model);
  // A live object of the Python API has a name in place of a file.
  if (side.spec.name != "live") {
    const store::Stored stored = fetch_model(side.model, settings);
    if (stored.lease) side.source = without_secrets(side.model);
    std::tie(side.model, side.lease) = std::tie(stored.path, stored.lease);
    if (!fs::exists(model_file(side.model)))
      fail_input("cannot read the model {}: there is no such file", model_file(side.model).string());
  }
  if (spec.empty()) side.spec = parse_backend(spec = default_backend(side.model, is_reference));
  side.label = label_of(side.spec, spec);
  if (side.spec.name == "torch" && extension_of(side.model) == ".onnx") {
    fail_input("torch cannot run {}. Give the PyTorch model first, as in: twinrun compare net.pt2 net.onnx",
               side.model.string());
  }
  if (extension_of(side.model) == ".onnx" || takes_only_onnx(side.spec, side.model)) {
    side.graph = graph::Model::load(side.model);
    require_tensors(side.graph->outputs(), "output", side.model);
  }
  side.backend = backend_for(side.spec, settings);
  return side;
}

Side on_plain_runtime(const Side& side, const Settings& settings) {
  const std::string label = "onnxruntime:opt=none";
  const BackendSpec spec = parse_backend(label);
  return Side{.spec = spec, .label = label, .backend = make_backend(spec, {settings.timeout_s, settings.memory_bytes})}
      .with_model_of(side);
}

Side on_reference_runtime(const Side& reference, const Side& test, const Settings& settings) {
  return reference.can_cut() ? reference.with_model_of(test) : on_plain_runtime(test, settings);
}

bool same_model(const Side& a, const Side& b) {
  std::error_code ignored;
  return (a.model == b.model || fs::equivalent(a.model, b.model, ignored)) &&
         a.spec.option("weights") == b.spec.option("weights");
}

Runner::Runner(Side side, bool new_process)
    : side_(std::move(side)), keeps_low_ranks_(side_.backend->capabilities().keeps_low_ranks) {
  LoadRequest request{
      .model = side_.model, .overrides = side_.overrides, .temporary = side_.derived, .new_process = new_process};
  if (side_.graph) {
    request.input_names = names_of(side_.graph->inputs());
    request.output_names = names_of(side_.graph->outputs());
  }
  const auto flat =
      !side_.graph || side_.backend->capabilities().takes_functions ? std::nullopt : graph::inlined(*side_.graph);
  if (!flat && can_share_weights(side_)) {
    side_.derived_files->with_file(side_.onnx(), [&](const fs::path& file) {
      request.model = file;
      load(request);
    });
  } else {
    if (side_.graph && (side_.derived || flat)) {
      request.model = scratch_.emplace().path() / "model.onnx";
      flat.value_or(*side_.graph).save(request.model);
    }
    load(request);
  }
  info_ = session_->info();
  ports_ = side_.graph ? side_.graph->inputs() : info().inputs;
  if (ports_) std::erase_if(*ports_, [](const Port& port) { return port.name == noise_input; });
  own_ = own_precision_of(side_, info());
}

void Runner::load(const LoadRequest& request) {
  try {
    session_ = side_.backend->load(request);
  } catch (const std::exception& error) {
    throw explained(error, "load");
  }
}

template <typename Call>
auto Runner::explaining(const Call& call) const {
  try {
    return call();
  } catch (const std::exception& error) {
    throw explained(error, "run");
  }
}

Tensors Runner::adapted(const Tensors& inputs) const { return ports_ ? adapt(inputs, *ports_, side_.model) : inputs; }

Tensors Runner::run(const Tensors& inputs, const std::optional<Rounding>& rounding) {
  Tensors fed = adapted(inputs);
  if (rounding) fed.push_back({noise_input, to_tensor(*rounding)});
  Tensors outputs = explaining([&] { return session_->run(fed); });
  name_outputs(outputs);
  return outputs;
}

std::vector<Tensors> Runner::run_all(std::vector<Tensors> inputs) {
  for (Tensors& each : inputs) {
    if (ports_ && !fit_as_they_are(each, *ports_)) each = adapted(each);
  }
  std::vector<Tensors> outputs = explaining([&] { return session_->run_all(inputs); });
  for (Tensors& each : outputs) name_outputs(each);
  return outputs;
}

Timing Runner::time(const Tensors& inputs, const TimingRequest& request) {
  return explaining([&, fed = adapted(inputs)] { return session_->time(fed, request); });
}

std::vector<LayerTime> Runner::profile(const Tensors& inputs, size_t runs) {
  return explaining([&, fed = adapted(inputs)] { return session_->profile(fed, runs); });
}

void Runner::name_outputs(Tensors& outputs) const {
  const bool as_declared = side_.graph && side_.graph->outputs().size() == outputs.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (as_declared && !keeps_low_ranks_) restore_rank(outputs[i].tensor, side_.onnx().port(outputs[i].name));
    // A model's own names are given back only to cuts; the user is told when outputs are paired by position.
    if (outputs[i].name.empty())
      outputs[i].name = as_declared && side_.derived ? side_.onnx().outputs()[i].name : fmt::format("output_{}", i);
  }
}

std::optional<Signature> Runner::signature() const {
  if (!ports_) return std::nullopt;
  return Signature{*ports_, side_.graph};
}

std::optional<Precision> Runner::lowered_precision() const {
  return info().precision > own_.floats ? info().precision : std::nullopt;
}

BackendReport Runner::report() const {
  // A program that does not say what it computes in is not taken to keep to the model's types.
  const bool known = info().precision || !info().version.empty();
  return {.name = side_.label,
          .backend = side_.spec.name,
          .model = side_.source.empty() ? side_.model.string() : side_.source,
          .version = info().version,
          .device = info().device,
          .precision = known ? std::optional(info().precision.value_or(own_.floats)) : std::nullopt,
          .settings = info().settings};
}

Error Runner::explained(const std::exception& error, const std::string& stage) const {
  const auto* own = dynamic_cast<const Error*>(&error);
  Failure failure = own != nullptr ? own->failure() : Failure{.kind = ErrorKind::runtime, .message = error.what()};
  failure.backend = side_.label;
  if (failure.stage.empty()) failure.stage = stage;
  if (side_.graph && failure.stage != "start") {
    failure.node = graph::node_named_in(*side_.graph, failure.message);
    if (failure.node.empty()) failure.node = graph::node_named_in(*side_.graph, failure.log);
  }
  return Error(failure);
}

std::shared_ptr<Runner> at_full_precision(const Runner& runner) {
  const auto option = runner.side().backend->capabilities().full_precision;
  if (runner.lowered_precision() <= Precision::fp32 || !option) return nullptr;
  auto second = std::make_shared<Runner>(runner.side().with(*option));
  return second->lowered_precision() == runner.lowered_precision() ? nullptr : second;
}

}  // namespace twinrun
