// The calls that a PyTorch model made on one sample, as python/twinrun/workers/torch_calls.py records them.
#pragma once

#include "core/json.h"
#include "twinrun/result.h"

namespace twinrun {

// Among the outputs of a recorded run, the calls' results have this prefix, and the record itself has this name.
inline constexpr std::string_view call_prefix = "twinrun.call.";
inline constexpr std::string_view calls_output = "twinrun.calls";

struct Call {
  Source source;
  std::string function;  // As in "torch.nn.functional.linear".
  std::string scope;     // The module, as in "model.layers[2].attention".
  std::string name;      // The module and the function. Where those repeat, a number follows.
  // These name tensors among the outputs of the recorded run.
  std::vector<std::string> reads;
  std::vector<std::string> results;
  bool from_shapes = false;  // Its result depends on the sizes of the inputs and not on their values, as zeros_like's.
  bool is_view = false;      // Its result is another view of what it reads.
  bool has_weights = false;
  double weight_steps = 0;  // This and the next are as in TracedNode.
  bool rounds_reads = false;
  std::vector<double> range;  // If its result is quantized: the lowest and the highest value, and the steps between.
};

struct CallRecord {
  std::vector<Call> calls;
  std::map<std::string, std::string> outputs;  // From an output of the model to the result that it is.
  std::vector<std::string> kept;               // The module's own tensors that the run has changed.
};

// In a worker's record this is a number, or else the name of a number format.
double weight_steps_from(const Json& stated);

// With these as its extra inputs, one run records its calls, in a session that was loaded without that option. If some
// results are `wanted`, only those and the inputs come back.
Tensors asking_for_calls(Tensors extras = {}, const std::vector<std::string>& wanted = {});

// From the outputs of a run with the option Capabilities::trace_calls.
CallRecord read_call_record(const Tensors& outputs);

}  // namespace twinrun
