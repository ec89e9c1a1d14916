// The interface of a runtime. Implement it, and put it in Settings::backends, to test a runtime of your own.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun {

using Option = std::pair<std::string, std::string>;

// A back end as the user names it, NAME[:key=value,...] or exec[key=value,...]:COMMAND, split into its parts.
struct BackendSpec {
  std::string name;
  std::vector<Option> options;  // In order; a key may repeat.
  std::string command;

  // The last value given for the key.
  std::optional<std::string> option(std::string_view key) const;
};

BackendSpec parse_backend(std::string_view text);

// How a back end can add rounding noise to a run. docs/verdict.md describes both ways.
enum class Perturbation { none, graph_operator, own_hooks };

// What twinrun needs to know about a back end in order to use it. The defaults suit a simple runtime.
struct Capabilities {
  bool takes_onnx = false;  // It loads any ONNX model, including subgraphs and models with extra outputs.
  Perturbation perturbation = Perturbation::none;
  bool follows_graph = false;            // Runs the nodes as they are written, with no fusion.
  std::optional<Option> full_precision;  // The option that stops it from lowering the precision.
  std::optional<Option> trace_calls;     // The option that makes a run return each call's results too.
  bool takes_functions = true;           // If not, an ONNX model's local functions are inlined first.
  bool keeps_low_ranks = true;           // If not, it returns scalars and vectors as matrices.
  std::vector<Option> optimizer_levels;  // Options that each optimise less than the one before, down to not at all.
  // The option that restores the runtime's usual threading. That is off by default, because it would slow other back
  // ends that run at the same time.
  std::optional<Option> runs_alone;
  std::optional<Option> profiles;  // The option that Session::profile needs.
  bool runs_concurrently = false;  // The function from Session::bind may be called on several threads at once.
  std::string streams_option;      // The key that tells it how many runs will be in flight.
  bool keeps_types = true;         // If not, it returns every output as float32.
  std::string own_format;          // The kind of file, other than ONNX, that it is made for, as in "OpenVINO IR".
  bool assumes_onnx = false;       // It reads any file that is not of its own format as ONNX, whatever the name.
  bool loads_file = true;          // If not, the model is an object in the calling program, and may do anything.
  bool has_fixed_outputs = true;   // If not, the number of outputs is a result too, as with a list of detections.
  bool runs_in_worker = false;     // It reads its inputs in a process of its own, which can map them from a file.
  bool keeps_process = true;       // If not, every run starts a new process.
  // With optimisation off, it maps external weights and gives the same results as with embedded ones.
  bool maps_weight_files = false;
  bool loads_fast = false;         // It loads fast enough to try hundreds of variants of a model.
  bool is_onnx_evaluator = false;  // It is ONNX's reference evaluator, which locate asks which side is right.
  // The passes of its optimiser that can be turned off by name, and the key that takes such names, joined by ';'.
  std::vector<std::string> optimizer_passes;
  std::string disabled_passes_option;
  // The next five are about models of its own format.
  std::optional<Option> trace_layers;  // The option that makes a run return its layers and their results too.
  // The option with which a run takes rounding noise, and substitutes for the results of layers.
  std::optional<Option> perturb_layers;
  bool may_move_channels = false;     // Converters to the format may put the channels last, or drop the batch axis.
  bool may_reorder_ports = false;     // They may also change the order of the inputs and outputs.
  bool may_saturate = false;          // Its int8 kernels add products in 16 bits on an x86 CPU without VNNI.
  bool needs_symmetric_int8 = false;  // It takes Q/DQ only as int8 without a zero point.
  bool takes_empty_tensors = true;
  // With maps_weight_files, the option that makes it compute on the mapped weights, and keep no copy of its own.
  std::optional<Option> leaves_weights_mapped;
  bool lists_weights = false;                // Session::weights gives those of a model in its own format.
  std::optional<Option> needed_for_weights;  // An option that the session must have been loaded with for that.
  // The model holds its own configuration, tokenizer and template. With this option a session answers for those, and
  // runs nothing. docs/protocol.md gives its answers.
  std::optional<Option> held_files;
  // The model is behind a server, which gives only its likeliest tokens, and does not say how precisely it computes.
  bool is_served = false;
  // The option with which it leaves the weights of a transformers folder in their files, and reads them in each run.
  std::optional<Option> streams_folder;
  bool traces_on_request = false;  // A run with the input "twinrun.layers" does what trace_layers would make it do.
};

struct LoadRequest {
  std::filesystem::path model;
  std::vector<Option> overrides;  // These win over the options of the spec.
  // An ONNX model's input and output names, in order, for runtimes that rename them.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  bool temporary = false;    // The model is a subgraph or another derived model, so it is not worth caching.
  bool new_process = false;  // Start a new worker, so that no state of an earlier session can affect this one.
  bool is_large = false;     // End the worker with the session, since one that waits for the next model holds this one.
  // If set, a long run of the session may call it with how far it has come.
  std::function<void(size_t done, size_t total)> progress;
};

// What a loaded session really uses, which may differ from what was asked for.
struct SessionInfo {
  std::string version;
  std::string device;
  std::optional<Precision> precision;  // Absent when the runtime keeps to the model's types, or cannot tell.
  std::optional<std::vector<Port>> inputs;
  std::map<std::string, std::string> settings;
  std::map<std::string, size_t> operators;  // Operator counts, for a format that only its runtime can read.
};

struct TimingRequest {
  size_t most_runs = 1;
  double most_s = 1e9;  // No further run starts after this.
  double settle_s = 0;  // How long to run untimed before the timed runs begin.
  size_t in_flight = 1;
};

struct Timing {
  std::vector<double> runs_s;
  double wall_s = 0;
  std::optional<uint64_t> peak_bytes;  // The peak memory of a process that holds only this model.
};

struct LayerTime {
  std::string name;  // The name that the runtime gives the layer.
  std::string kernel;
  double seconds = 0;  // The layer's time in one run.
};

// An output whose value the next step takes as an input, such as a layer's cached keys.
struct StateLink {
  std::string output;
  std::string input;
};

// One loaded model. It is used by one thread at a time, and throws Error when it cannot answer.
class Session {
 public:
  virtual ~Session() = default;
  virtual const SessionInfo& info() const = 0;
  // The outputs stay valid, and unchanged, after later runs.
  virtual Tensors run(const Tensors& inputs) = 0;

  // The remaining methods have defaults. A back end overrides them where it can do better than calling run().
  virtual std::vector<Tensors> run_all(const std::vector<Tensors>& inputs);
  // Returns a function that does one run and waits for the device to finish. Whatever can be prepared beforehand is
  // done here, so that it is not timed. The inputs must outlive the function.
  virtual std::function<void()> bind(const Tensors& inputs);
  virtual Timing time(const Tensors& inputs, const TimingRequest& request);
  // The time of each layer, or an empty list if the back end cannot profile. Layers that were fused into another may be
  // listed after that layer, with a time of zero.
  virtual std::vector<LayerTime> profile(const Tensors& inputs, size_t runs);

  // One step of a sequence. The first after reset() gets every input, and a later one only those that change. A linked
  // output is not returned: it replaces its input for the next step, unless it is empty. A model that holds its state
  // inside keeps it from step to step, while run() always starts afresh.
  virtual Tensors step(const Tensors& inputs, const std::vector<StateLink>& links);
  virtual void reset();

  // Without an index, the list of the layers that have weights; with one, that layer's weights. A model that is code
  // is run on the inputs to find them. docs/protocol.md gives the tensors. The default has none.
  virtual Tensors weights(const Tensors& inputs, std::optional<size_t> index);

 private:
  Tensors held_inputs_;
};

// A runtime with its options, which loads models into sessions. load() may be called from several threads at once.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Capabilities capabilities() const = 0;
  virtual std::unique_ptr<Session> load(const LoadRequest& request) = 0;
};

using BackendFactory = std::function<std::shared_ptr<Backend>(const BackendSpec&)>;

}  // namespace twinrun
