#include "execution/runner.h"

#include <algorithm>
#include <chrono>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/number_format.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/binding.h"
#include "execution/derived_files.h"
#include "execution/footprint.h"
#include "execution/memory_budget.h"
#include "execution/streaming.h"
#include "formats/openvino_ir.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "graph/weight_steps.h"
#include "model/format.h"
#include "runtime/remote.h"

namespace twinrun {
namespace {

// Adds the time for which it lives to a sum, if there is one.
class Stopwatch {
 public:
  explicit Stopwatch(double* seconds) : seconds_(seconds) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (seconds_ != nullptr)
      *seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  double* seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// A worker on another machine gets only the files that the request lists.
LoadRequest with_files(LoadRequest request, const BackendSpec& spec) {
  if (path_on_host(spec, request.model)) return request;
  std::vector<fs::path> files = model_files(request.model);
  if (fs::is_directory(request.model))
    std::ranges::copy(files_in(request.model, {".json", ".py"}), std::back_inserter(files));
  for (const fs::path& file : files) {
    // An IR without weights has no file of them.
    if (fs::exists(file)) request.overrides.emplace_back(model_file_option, file);
  }
  return request;
}

std::unique_ptr<Session> load_with_shared_weights(const ModelOnBackend& side, const graph::Model& model,
                                                  LoadRequest request) {
  request.input_names = names_of(model.inputs());
  request.output_names = names_of(model.outputs());
  std::unique_ptr<Session> session;
  side.derived_files->with_file(model, [&](const fs::path& file) {
    request.model = file;
    session = load_session(side, request);
  });
  return session;
}

// An optimiser can make a graph that its own runtime refuses. Empty unless the model loads with less of it.
std::string level_that_loads(const ModelOnBackend& side, const LoadRequest& request) {
  for (const Option& level : side.backend->capabilities().optimizer_levels) {
    LoadRequest lower = request;
    lower.overrides.push_back(level);
    try {
      load_session(side, lower);
      return fmt::format(
          "\nIt is the optimiser that fails: the model loads with {0}={1}, and with no higher level. Set that level in "
          "your own program, and check it with {2}:{0}={1}",
          level.first, level.second, side.spec.name);
    } catch (const Error& error) {
      if (!error.failure().how.empty()) break;
    }
  }
  return "";
}

// Some runtimes return a scalar or a vector as a matrix. This gives it the rank that the model declares.
void restore_rank(Tensor& tensor, const Port& declared) {
  if (!declared.axes || declared.axes->size() >= 2 || tensor.shape().size() > 2) return;
  const auto count = static_cast<int64_t>(tensor.size());
  if (declared.axes->empty() && count == 1) tensor = tensor.reshape({});
  if (declared.axes->size() == 1 && std::ranges::count(tensor.shape(), count) > 0) tensor = tensor.reshape({count});
}

// An empty input is as good as none: with an empty cache, a decoder also returns what it keeps of the encoder's states.
std::vector<std::string> filled_names(Tensors inputs) {
  std::erase_if(inputs, [](const NamedTensor& each) { return each.tensor.size() == 0; });
  return names_of(inputs);
}

// The coarsest precision of these number formats. One that is not known is named in `own`.
Precision coarsest_of(const std::vector<std::string>& formats, OwnPrecision& own) {
  Precision coarsest = Precision::fp32;
  for (const std::string& name : formats) {
    const NumberFormat* format = find_number_format(name);
    if (format == nullptr) own.unknown_format = name;
    coarsest = std::max(coarsest, format != nullptr ? format->precision : Precision::int4);
  }
  return coarsest;
}

OwnPrecision own_precision_on(const ModelOnBackend& side, const SessionInfo& info) {
  if (side.graph)
    return {graph::float_precision(*side.graph), graph::weight_precision(*side.graph), graph::is_quantized(*side.graph),
            graph::unknown_number_format(*side.graph)};
  if (has_format(side.model, FormatKind::openvino_ir) && is_own_format(side.model, side.backend->capabilities()))
    return own_precision_of(read_ir_summary(side.model));
  OwnPrecision own;
  const auto reported = [&](const std::string& key) {
    std::vector<std::string> names = split(info.settings.contains(key) ? info.settings.at(key) : "", ", ");
    std::erase(names, "");
    return coarsest_of(names, own);
  };
  // A PyTorch model computes in the type of its weights. A file may store them in another type than it computes in.
  const Precision computed =
      parse_precision(info.settings.contains("weights") ? info.settings.at("weights") : "").value_or(Precision::fp32);
  const Precision activations = reported("file.activations");
  own.floats = is_integer(activations) ? computed : std::max(computed, activations);
  own.weights = std::max(computed, reported("file.weights"));
  own.quantized = is_integer(activations);
  return own;
}

}  // namespace

std::unique_ptr<Session> load_session(const ModelOnBackend& side, const LoadRequest& request) {
  return side.backend->load(is_remote(side.spec) ? with_files(request, side.spec) : request);
}

OwnPrecision own_precision_of(const IrSummary& summary) {
  OwnPrecision own{.quantized =
                       summary.operators.contains("FakeQuantize") || summary.operators.contains("FakeConvert")};
  own.weights = coarsest_of({summary.weight_formats.begin(), summary.weight_formats.end()}, own);
  return own;
}

Runner::Runner(ModelOnBackend side, bool new_process)
    : side_(std::move(side)),
      keeps_low_ranks_(side_.backend->capabilities().keeps_low_ranks),
      is_converted_(side_.is_converted()) {
  LoadRequest request{
      .model = side_.model, .overrides = side_.overrides, .temporary = side_.derived, .new_process = new_process};
  if (side_.holds_state()) request.overrides.emplace_back("stateful", "on");
  if (side_.graph) {
    request.input_names = names_of(side_.graph->inputs());
    request.output_names = names_of(side_.graph->outputs());
  }
  if (side_.leaves_weights_mapped) request.overrides.push_back(*side_.backend->capabilities().leaves_weights_mapped);
  const auto flat =
      !side_.graph || side_.backend->capabilities().takes_functions ? std::nullopt : graph::inlined(*side_.graph);
  const bool streams = is_streamed(side_);
  if (streams && !side_.graph) {
    request.overrides.push_back(side_.backend->capabilities().streams_folder.value());
    request.progress = streaming_progress(side_);
  }
  const bool shares = !flat && side_.graph && (streams || shares_weights(side_));
  if (!shares && side_.graph && (side_.derived || flat)) {
    request.model = scratch_.emplace().path() / "model.onnx";
    flat.value_or(*side_.graph).save(request.model);
  }
  const uint64_t bytes = side_.memory ? loaded_bytes(side_) : 0;
  request.is_large = bytes > 0 && should_end_worker(side_);
  const auto load = [side = side_, request, shares, streams] {
    if (!shares) return load_session(side, request);
    const LoadGraph load_graph = [side, request](const graph::Model& model) {
      return load_with_shared_weights(side, model, request);
    };
    return streams ? open_in_blocks(side, load_graph) : load_graph(side.onnx());
  };
  try {
    session_ = bytes > 0 ? side_.memory->open(bytes, load) : load();
  } catch (const std::exception& error) {
    Failure failure = explained(error, "load").failure();
    if (failure.kind == ErrorKind::runtime && failure.stage == "load" && failure.how.empty() && !side_.derived &&
        !shares)
      failure.message += level_that_loads(side_, request);
    throw Error(failure);
  }
  info_ = session_->info();
  ports_ = side_.graph ? side_.graph->inputs() : info().inputs;
  if (ports_) std::erase_if(*ports_, [](const Port& port) { return port.name == noise_input; });
  own_ = own_precision_on(side_, info());
}

template <typename Call>
auto Runner::explaining(const Call& call) const {
  const Stopwatch watch(side_.busy_s.get());
  try {
    return call();
  } catch (const std::exception& error) {
    throw explained(error, "run");
  }
}

Tensors Runner::adapted(const Tensors& inputs) const {
  if (!ports_) return inputs;
  if (!is_converted_) return adapt(inputs, *ports_, side_.model);
  const std::vector<PortSources> ways =
      side_.adaptation ? std::vector<PortSources>(1, side_.adaptation->inputs)
                       : ways_to_feed(inputs, *ports_, side_.backend->capabilities().may_reorder_ports);
  if (ways.empty()) return adapt(inputs, *ports_, side_.model);
  Tensors fed = gathered(inputs, ways.front());
  for (size_t i = 0; i < fed.size(); ++i) fed[i].name = ports_->at(i).name;
  return adapt(fed, *ports_, side_.model);
}

TracedRun Runner::run_traced(const Tensors& inputs, const Tensors& extras, const std::optional<Rounding>& rounding) {
  Tensors fed = adapted(inputs);
  std::ranges::copy(extras, std::back_inserter(fed));
  if (rounding) fed.push_back({noise_input, to_tensor(*rounding)});
  const bool gave_layers = gives_layers_;
  TracedRun run = sorted_out(explaining([&] { return session_->run(fed); }));
  if (find(extras, layers_output) != nullptr) gives_layers_ = gave_layers;
  if (extras.empty()) output_names_[filled_names(inputs)] = names_of(run.outputs);
  return run;
}

std::vector<std::string> Runner::output_names(const Tensors& inputs) {
  if (side_.graph && side_.backend->capabilities().follows_graph) return names_of(side_.graph->outputs());
  const auto known = output_names_.find(filled_names(inputs));
  return known != output_names_.end() ? known->second : names_of(run(inputs));
}

Tensors Runner::run(const Tensors& inputs, const std::optional<Rounding>& rounding) {
  return run_traced(inputs, {}, rounding).outputs;
}

Tensors Runner::step(const Tensors& inputs, const std::vector<StateLink>& links) {
  return sorted_out(explaining([&] { return session_->step(inputs, links); })).outputs;
}

Tensors Runner::weights(const Tensors& inputs, std::optional<size_t> index, const Tensors& extras) {
  // Only a model that is code reads the inputs.
  const bool needs_run = side_.backend->capabilities().trace_calls.has_value();
  Tensors fed = needs_run ? adapted(inputs) : Tensors();
  std::ranges::copy(extras, std::back_inserter(fed));
  return explaining([&] { return session_->weights(fed, index); });
}

void Runner::reset() {
  explaining([&] { session_->reset(); });
}

std::vector<Tensors> Runner::run_all(std::vector<Tensors> inputs, std::span<const Rounding> roundings) {
  for (Tensors& each : inputs) {
    if (ports_ && (side_.adaptation || !need_no_adapting(each, *ports_))) each = adapted(each);
  }
  for (size_t i = 0; i < roundings.size(); ++i) inputs.at(i).push_back({noise_input, to_tensor(roundings[i])});
  std::vector<Tensors> outputs = explaining([&] { return session_->run_all(inputs); });
  for (Tensors& each : outputs) each = sorted_out(std::move(each)).outputs;
  return outputs;
}

Timing Runner::time(const Tensors& inputs, const TimingRequest& request) {
  return explaining([&, fed = adapted(inputs)] { return session_->time(fed, request); });
}

std::vector<LayerTime> Runner::profile(const Tensors& inputs, size_t runs) {
  return explaining([&, fed = adapted(inputs)] { return session_->profile(fed, runs); });
}

TracedRun Runner::sorted_out(Tensors results) {
  TracedRun run;
  for (NamedTensor& each : results) {
    const bool is_inner = each.name.starts_with(layer_prefix) || each.name == layers_output;
    (is_inner ? run.inner : run.outputs).push_back(std::move(each));
  }
  gives_layers_ = gives_layers_ || !run.inner.empty();
  name_outputs(run.outputs);
  if (side_.adaptation && side_.adaptation->outputs.size() == run.outputs.size())
    run.outputs = gathered(run.outputs, side_.adaptation->outputs);
  return run;
}

void Runner::name_outputs(Tensors& outputs) const {
  const bool as_declared = side_.graph && side_.graph->outputs().size() == outputs.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (as_declared && !keeps_low_ranks_) restore_rank(outputs[i].tensor, side_.onnx().port(outputs[i].name));
    // Unnamed outputs get the graph's names only in a cut. For the user's own model they get neutral names, so that the
    // result says that they were paired by position.
    if (outputs[i].name.empty())
      outputs[i].name = as_declared && side_.derived ? side_.onnx().outputs()[i].name : fmt::format("output_{}", i);
  }
}

std::optional<Signature> Runner::signature() const {
  if (!ports_) return std::nullopt;
  // A file that only numbers its inputs has lost the original's names, which the samples may still have.
  return Signature{*ports_, side_.graph, is_converted_ || (!side_.graph && are_numbered(names_of(*ports_)))};
}

std::optional<Precision> Runner::lowered_precision() const {
  return info().precision > own_.floats ? info().precision : std::nullopt;
}

BackendReport Runner::report() const {
  // An exec: program reports neither a precision nor a version, and it may compute in any type.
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

bool runs_on_plain_runtime(const ModelOnBackend& side, const Tensors& inputs, const Settings& settings) {
  try {
    return side.can_cut() && !Runner(on_plain_runtime(side, settings)).run(inputs).empty();
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<Runner> at_full_precision(const Runner& runner) {
  const auto option = runner.side().backend->capabilities().full_precision;
  if (runner.lowered_precision() <= Precision::fp32 || !option) return nullptr;
  auto second = std::make_shared<Runner>(runner.side().with(*option));
  return second->lowered_precision() == runner.lowered_precision() ? nullptr : second;
}

}  // namespace twinrun
