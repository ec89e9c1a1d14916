// Finds which tensor of the original model each tensor of a converted model stands for. Names are a hint at
// most, since converters change them and sometimes give a name to another tensor.
#pragma once

#include <map>

#include "nodes/trace.h"

namespace twinrun {

// From the name of a tensor in the test model to that of its counterpart in the reference model. Several tensors may
// have the same one, as the input and the output of a Q/DQ pair do.
using Counterparts = std::map<std::string, std::string>;

// Walks the test model from its inputs. A tensor's counterpart is the reference's tensor that is closest in value,
// among those that follow the counterparts found so far. `known` pairs the inputs and the outputs of the two models. A
// tensor that only the test model computes, such as the integer sum inside a quantized layer, gets none.
Counterparts find_counterparts(const Trace& reference, const Trace& test, const Counterparts& known);

// For one model on two runtimes: each tensor is its own counterpart. The tensors between a DequantizeLinear, an
// operator and its QuantizeLinear are left out, so that a runtime can still fuse those into an integer kernel.
Counterparts own_counterparts(const Trace& trace);

}  // namespace twinrun
