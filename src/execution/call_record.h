// The calls that a PyTorch model made on one sample, as python/twinrun/workers/torch_calls.py records them.
#pragma once

#include "twinrun/result.h"

namespace twinrun {

// Among the outputs of a recorded run, the calls' results have this prefix, and the record itself has this name.
inline constexpr std::string_view call_prefix = "twinrun.call.";
inline constexpr std::string_view calls_output = "twinrun.calls";

struct Call {
  Source source;
  std::string function;  // As in "torch.nn.functional.linear".
  std::string scope;     // The module, as in "model.layers[2].attention".
  // These name tensors among the outputs of the recorded run.
  std::vector<std::string> reads;
  std::vector<std::string> results;
  bool from_shapes = false;  // Its result depends on the sizes of the inputs and not on their values, as zeros_like's.
  bool is_view = false;      // Its result is another view of what it reads.
};

struct CallRecord {
  std::vector<Call> calls;
  std::map<std::string, std::string> outputs;  // From an output of the model to the result that it is.
};

// From the outputs of a run with the option Capabilities::trace_calls.
CallRecord read_call_record(const Tensors& outputs);

}  // namespace twinrun
