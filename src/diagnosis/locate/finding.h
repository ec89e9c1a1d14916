// What a search for culprits returns. docs/locate.md describes each kind and answer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/locate/replay.h"
#include "twinrun/result.h"

namespace twinrun {

enum class CulpritKind {
  node,              // One node is wrong alone.
  fused,             // Each node is right alone, and exposing the tensors between them cures the error.
  group,             // Each node is right alone, and exposing does not cure the error.
  drift,             // The error builds up over many nodes.
  model_difference,  // The test model computes something that the reference model does not.
  call,              // The export lacks the result of a PyTorch call.
};

// The side that ONNX's reference evaluator agrees with.
enum class RightSide { not_asked, reference, test, neither, unknown };

enum class LocationAnswer { none, found, drift, inconclusive };

// A culprit inside twinrun, with what is needed to run it again.
struct Finding {
  CulpritKind kind = CulpritKind::node;
  Culprit culprit;               // Its `kind` and `right_side` stay empty until to_result() fills them in.
  std::optional<Replay> replay;  // Absent if the expected values are unknown. There is then no reproducer.
  ModelOnBackend side;           // The back end on which the replay goes wrong.
  RightSide right_side = RightSide::not_asked;
};

// The outcome of a search. Its first three fields are those of the public Location.
struct Findings {
  LocationAnswer answer = LocationAnswer::none;
  std::string reason;
  size_t probes = 0;
  std::vector<Finding> found;
};

// Puts first the culprits that alone move the model's outputs most.
void sort_worst_first(std::vector<Finding>& found);

Culprit to_result(const Finding& finding);
Location to_result(const Findings& findings);

}  // namespace twinrun
