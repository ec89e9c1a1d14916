// A model and the back end that is to run it. Nothing is loaded until a Runner is made from it.
#pragma once

#include "data/layout.h"
#include "graph/model.h"
#include "twinrun/jobs.h"

namespace twinrun {

class DerivedFiles;
class HeldFiles;
class MemoryBudget;
struct ModelMetadata;
struct Streaming;

// A comparison has two of these, which are called its sides: the reference and the test side. Copies are cheap.
struct ModelOnBackend {
  BackendSpec spec;
  std::string label;  // What results call it.
  std::shared_ptr<Backend> backend;
  std::vector<Option> overrides;  // Options that twinrun adds. They win over those of the spec.
  fs::path model;
  std::optional<graph::Model> graph;              // Present for an ONNX model.
  bool derived = false;                           // The graph is a cut or another variant, not the one in the file.
  std::string source;                             // Where the model was fetched from. Empty for a local file.
  std::shared_ptr<const Descriptor> lease;        // Keeps the cache from pruning the model while it is in use.
  std::shared_ptr<DerivedFiles> derived_files;    // Where the variants of this model are written.
  std::optional<Adaptation> adaptation;           // Set once a converted model has been fitted to its original.
  std::shared_ptr<MemoryBudget> memory;           // Shared by the sides of a comparison. Null in other jobs.
  std::shared_ptr<const HeldFiles> held;          // Null unless the model holds its own configuration and tokenizer.
  std::shared_ptr<const ModelMetadata> metadata;  // Null unless the file says what it is for.
  // If set, it sums how long the back end takes to answer, over all of the model's parts.
  std::shared_ptr<double> busy_s;
  // The runtime computes on the one copy of the weights in `derived_files`. Its kernels then differ from the usual
  // ones, so a test side never does where it is judged.
  bool leaves_weights_mapped = false;
  std::shared_ptr<Streaming> streaming;  // Null for a test side, which runs as the user ships it.

  // The same back end with another graph.
  ModelOnBackend with(const graph::Model& other) const;
  // The same model and back end with one more option.
  ModelOnBackend with(const Option& override) const;
  // With the threading that the back end uses when no other runs beside it.
  ModelOnBackend alone() const;
  // With leaves_weights_mapped, if the model is large and of floats, and the back end can.
  ModelOnBackend with_mapped_weights() const;
  // The model of `other` on this back end.
  ModelOnBackend with_model_of(const ModelOnBackend& other) const;
  // The graph. Throws if the model is not ONNX.
  const graph::Model& onnx() const;
  // Whether the model is ONNX and the back end can run any part of it.
  bool can_cut() const { return graph && backend->capabilities().takes_onnx; }
  // Whether the model is of a format whose converters change the layout of inputs and outputs.
  bool is_converted() const;
  // Whether the model keeps state inside it from one step to the next, as a stateful IR does.
  bool holds_state() const;
  // Another file of the same model, such as its encoder, on this back end.
  ModelOnBackend with_part(const fs::path& file) const;
  // What its configuration, its tokenizer and the like are looked for beside.
  const fs::path& place() const;
  // The model's files, and those that the options name.
  std::vector<fs::path> files() const;
};

// The back end that the calling program supplies under the spec's name, or else the built-in one.
std::shared_ptr<Backend> backend_for(const BackendSpec& spec, const Settings& settings);

// Fetches the model from any source, and reads its graph if it is ONNX. An empty spec is chosen by the model's format.
ModelOnBackend open_model(const fs::path& model, std::string spec, bool is_reference, const Settings& settings);

// The model of `side` on ONNX Runtime without optimisation.
ModelOnBackend on_plain_runtime(const ModelOnBackend& side, const Settings& settings);
// The model of `test` on the reference's back end. If that cannot run it, on ONNX Runtime without optimisation.
ModelOnBackend on_reference_runtime(const ModelOnBackend& reference, const ModelOnBackend& test,
                                    const Settings& settings);

// Whether both have the same file and the same weights, whatever their back ends.
bool same_model(const ModelOnBackend& a, const ModelOnBackend& b);

}  // namespace twinrun
