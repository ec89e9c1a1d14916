// The conformance cases: small models, with inputs and with answers that no runtime computed.
#pragma once

#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

struct KnownRun {
  Tensors inputs;
  Tensors outputs;
};

// The request that is made of the session, besides single runs.
enum class Request { none, run_all, time, profile };

struct ConformanceCase {
  std::string name;
  std::string onnx;            // The graph, in ONNX's textual syntax.
  std::string torch;           // A Python function that computes the same.
  std::vector<KnownRun> runs;  // They are made in this order, in one session.
  bool is_optional = false;    // A runtime may refuse to load the model, and is still of use.
  Request request = Request::none;
};

std::vector<ConformanceCase> conformance_cases();

}  // namespace twinrun
