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

// One loaded model. It is used by one thread at a time, and throws Error when it cannot answer.
class Session {
 public:
  virtual ~Session() = default;
  virtual const SessionInfo& info() const = 0;
  // The outputs stay valid, and unchanged, after later runs.
  virtual Tensors run(const Tensors& inputs) = 0;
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
