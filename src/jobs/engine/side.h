// A model on a back end: first as a description, then loaded.
#pragma once

#include "core/rounding.h"
#include "data/inputs.h"
#include "runtime/process.h"
#include "twinrun/jobs.h"

namespace twinrun {

class DerivedFiles;

struct Side {
  BackendSpec spec;
  std::string label;
  std::shared_ptr<Backend> backend;
  std::vector<Option> overrides;
  fs::path model;
  std::optional<graph::Model> graph;  // For an ONNX model.
  bool derived = false;               // The graph is not the file's: it is a cut, say.
  std::string source;                 // What `model` was fetched from, if it was.
  std::shared_ptr<const Descriptor> lease;
  std::shared_ptr<DerivedFiles> derived_files;

  Side with(const graph::Model& other) const;
  Side with(const Option& override) const;
  // For a back end that has the machine to itself.
  Side alone() const;
  // The other side's model on this side's back end.
  Side with_model_of(const Side& other) const;
  // Throws unless it has one.
  const graph::Model& onnx() const;
  // Whether it can run any cut of its model.
  bool can_cut() const { return graph && backend->capabilities().takes_onnx; }
  std::vector<fs::path> files() const;
};

// The caller's own of that name, or else a built-in one.
std::shared_ptr<Backend> backend_for(const BackendSpec& spec, const Settings& settings);
// The model may be any source. An empty spec is chosen by the kind of file.
Side make_side(const fs::path& model, std::string spec, bool is_reference, const Settings& settings);
// The model of `side` on ONNX Runtime without optimisation.
Side on_plain_runtime(const Side& side, const Settings& settings);
// The model of `test` on the reference's back end if that takes ONNX, else on the plain runtime.
Side on_reference_runtime(const Side& reference, const Side& test, const Settings& settings);
bool same_model(const Side& a, const Side& b);

// The precisions that a model's own file sets.
struct OwnPrecision {
  Precision floats = Precision::fp32;
  Precision weights = Precision::fp32;
  bool quantized = false;
};

// Errors that pass through it get the side's label, and the node that they are about.
class Runner {
 public:
  explicit Runner(Side side, bool new_process = false);

  Tensors run(const Tensors& inputs, const std::optional<Rounding>& rounding = std::nullopt);

  std::vector<Tensors> run_all(std::vector<Tensors> inputs);
  Timing time(const Tensors& inputs, const TimingRequest& request);
  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs);

  // Frees the model. What is known about it stays, but it cannot be run again.
  void close() { session_.reset(); }

  const Side& side() const { return side_; }
  const SessionInfo& info() const { return info_; }
  std::optional<Signature> signature() const;
  const OwnPrecision& own_precision() const { return own_; }
  // The precision that the runtime computes in, where that is lower than the model's own.
  std::optional<Precision> lowered_precision() const;
  BackendReport report() const;

 private:
  void load(const LoadRequest& request);
  Tensors adapted(const Tensors& inputs) const;
  void name_outputs(Tensors& outputs) const;
  template <typename Call>
  auto explaining(const Call& call) const;
  Error explained(const std::exception& error, const std::string& stage) const;

  Side side_;
  bool keeps_low_ranks_;
  std::optional<Scratch> scratch_;
  std::unique_ptr<Session> session_;
  SessionInfo info_;
  std::optional<std::vector<Port>> ports_;
  OwnPrecision own_;
};

// A second runner that keeps to the model's precision; null if there is no need, or no way.
std::shared_ptr<Runner> at_full_precision(const Runner& runner);

// What results and failures call a back end. `text` is its spec, as it was given.
std::string label_of(const BackendSpec& spec, const std::string& text);

}  // namespace twinrun
