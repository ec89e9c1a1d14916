// What a search for culprits returns. docs/locate.md describes each kind and answer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/locate/replay.h"
#include "graph/cut.h"
#include "layers/report.h"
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

// The side that the third opinions agree with.
enum class RightSide { not_asked, reference, test, neither, unknown };

enum class LocationAnswer { none, found, drift, inconclusive };

// A part of a model, with what it was fed.
struct Cut {
  graph::Model model;
  Tensors inputs;
};

// A wrong tensor of the test model, and the reference's that is proved to cure it.
struct Replacement {
  std::string tensor;
  std::string counterpart;
  // From the reference's tensors to the test model's that have their values.
  std::map<std::string, std::string> agreed;
  std::optional<Shape> reshaped;  // The tensor's shape on the sample, if the counterpart cures it only in that shape.
};

// A culprit inside twinrun, with what is needed to run it again.
struct Finding {
  CulpritKind kind = CulpritKind::node;
  Culprit culprit;               // Its `kind` and `right_side` stay empty until to_result() fills them in.
  std::optional<Replay> replay;  // Absent if the expected values are unknown. There is then no reproducer.
  ModelOnBackend side;           // The back end on which the replay goes wrong.
  RightSide right_side = RightSide::not_asked;
  bool expects_other_model = false;     // The replay's expected values come from another model, not another runtime.
  std::optional<Cut> reference_layer;   // The nodes of that other model that gave them, if it is ONNX.
  std::vector<std::string> fault_keys;  // Findings that share a key, or a node, are places of one fault.
  size_t places = 1;
  std::optional<std::vector<std::string>> common_nodes;  // Those that all the findings merged into it have.
  std::vector<Replacement> replacements;                 // One for each place, where two ONNX models differ.
  const LayerFault* layer_fault = nullptr;               // Set if it comes from a LayerReport, which must outlive it.
};

// The outcome of a search. Its first three fields are those of the public Location.
struct Findings {
  LocationAnswer answer = LocationAnswer::none;
  std::string reason;
  size_t probes = 0;
  std::vector<Finding> found;
  std::optional<std::vector<std::string>> common_nodes;  // Those that all the findings merged into it have.
};

// Adds the finding, or merges it into an earlier one of the same fault. The worse of the two keeps its figures.
void add_finding(std::vector<Finding>& found, Finding finding);
// The operators of these nodes, as a part of a fault's key.
std::string operators_of(const graph::Model& model, const graph::NodeSet& nodes);
// Whether a search among two models has to stop after so many substitutions. It then gets the reason that says so.
bool is_search_spent(Findings& findings, size_t substitutions);

// Puts first the culprits that alone move the model's outputs most.
void sort_worst_first(std::vector<Finding>& found);

Culprit to_result(const Finding& finding);
Location to_result(const Findings& findings);

}  // namespace twinrun
