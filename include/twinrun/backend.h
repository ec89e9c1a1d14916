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

// NAME[:key=value,...] or exec[key=value,...]:COMMAND, parsed.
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

struct Capabilities {
  bool takes_onnx = false;  // Any ONNX model: cuts, and models with inner tensors exposed.
  Perturbation perturbation = Perturbation::none;
  bool follows_graph = false;            // Runs the nodes as they are written, with no fusion.
  std::optional<Option> full_precision;  // The option that stops it from lowering the precision.
  std::optional<Option> trace_calls;     // The option that makes a run return each call's results too.
  bool takes_functions = true;           // If not, an ONNX model's local functions are inlined first.
  bool keeps_low_ranks = true;           // If not, it returns scalars and vectors as matrices.
  std::vector<Option> optimizer_levels;  // Ever less optimisation, ending with none.
  std::optional<Option> runs_alone;      // Its usual threading, which would slow other back ends that run beside it.
  std::optional<Option> profiles;        // The option that Session::profile needs.
  bool runs_concurrently = false;        // What Session::bind returns may run on several threads at once.
  std::string streams_option;            // The key that tells it how many runs will be in flight.
  bool keeps_types = true;               // If not, it returns every output as float32.
  std::string own_format;                // The kind of file, other than ONNX, that it is made for, as in "OpenVINO IR".
  bool assumes_onnx = false;             // It reads any file that is not of its own format as ONNX, whatever the name.
  bool loads_file = true;                // If not, the model is an object in the calling program, and may do anything.
  bool has_fixed_outputs = true;         // If not, the number of outputs is a result too, as with a list of detections.
  bool runs_in_worker = false;           // It reads its inputs in a process of its own, which can map them from a file.
  bool keeps_process = true;             // If not, every run starts a new process.
  bool maps_weight_files = false;        // Unless it optimises, external weights give the same results at no cost.
  bool loads_fast = false;               // Fast enough to load hundreds of variants of a model.
  bool is_onnx_evaluator = false;        // It is ONNX's reference evaluator, which gives locate its third opinion.
};

struct LoadRequest {
  std::filesystem::path model;
  std::vector<Option> overrides;  // These win over the options of the spec.
  // An ONNX model's own names, in order, for runtimes that rename.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  bool temporary = false;    // A cut or the like, not worth caching.
  bool new_process = false;  // Nothing that an earlier session left behind may reach this one.
};

// What is really in effect, which may not be what was asked for.
struct SessionInfo {
  std::string version;
  std::string device;
  std::optional<Precision> precision;  // Absent when the runtime keeps to the model's types, or cannot tell.
  std::optional<std::vector<Port>> inputs;
  std::map<std::string, std::string> settings;
  std::map<std::string, size_t> operators;  // For a kind of file that only its runtime can read.
};

struct TimingRequest {
  size_t most_runs = 1;
  double most_s = 1e9;  // No further run starts after this.
  double settle_s = 0;  // Of runs that come first, and are not timed.
  size_t in_flight = 1;
};

struct Timing {
  std::vector<double> runs_s;
  double wall_s = 0;
  std::optional<uint64_t> peak_bytes;  // Of a process that holds this model alone.
};

struct LayerTime {
  std::string name;  // The runtime's own.
  std::string kernel;
  double seconds = 0;  // In one run.
};

// One loaded model. It is used by one thread at a time, and throws Error when it cannot answer.
class Session {
 public:
  virtual ~Session() = default;
  virtual const SessionInfo& info() const = 0;
  // The outputs stay valid, and unchanged, after later runs.
  virtual Tensors run(const Tensors& inputs) = 0;

  // The rest is made from run(), unless a back end can do better.
  virtual std::vector<Tensors> run_all(const std::vector<Tensors>& inputs);
  // One run that ends when the device is done, with whatever can be prepared beforehand left out. The inputs
  // must outlive it.
  virtual std::function<void()> bind(const Tensors& inputs);
  virtual Timing time(const Tensors& inputs, const TimingRequest& request);
  // Empty if it cannot. Layers that were fused into another may follow it, with no time.
  virtual std::vector<LayerTime> profile(const Tensors& inputs, size_t runs);
};

// load() may be called from several threads at once.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Capabilities capabilities() const = 0;
  virtual std::unique_ptr<Session> load(const LoadRequest& request) = 0;
};

using BackendFactory = std::function<std::shared_ptr<Backend>(const BackendSpec&)>;

}  // namespace twinrun
