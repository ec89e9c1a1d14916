// A model that is loaded on a back end, and ready to run.
#pragma once

#include "core/rounding.h"
#include "data/inputs.h"
#include "execution/model_on_backend.h"
#include "runtime/process.h"

namespace twinrun {

// Outputs whose names begin so are inner tensors. Any back end or program may return them, in the order of the run.
inline constexpr std::string_view layer_prefix = "twinrun.layer.";
// With this output, as JSON, a worker says how those are connected.
inline constexpr std::string_view layers_output = "twinrun.layers";

struct TracedRun {
  Tensors outputs;
  Tensors inner;
};

// The precisions that the model's file prescribes, as opposed to those that a runtime chooses.
struct OwnPrecision {
  Precision floats = Precision::fp32;
  Precision weights = Precision::fp32;
  bool quantized = false;
  std::string unknown_format;  // A number format of the file that is not in the table. It counts as int4.
};

struct IrSummary;
OwnPrecision own_precision_of(const IrSummary& summary);

// Sends the model's files along, if the back end is on another machine.
std::unique_ptr<Session> load_session(const ModelOnBackend& side, const LoadRequest& request);

// A Runner owns a Session. It fits the inputs to the model, names the outputs, and adds to each error the back end's
// label and the node that the error is about.
class Runner {
 public:
  explicit Runner(ModelOnBackend side, bool new_process = false);

  // With `rounding`, the run is a perturbed one: the model must be one that Perturber prepared.
  Tensors run(const Tensors& inputs, const std::optional<Rounding>& rounding = std::nullopt);
  // The same, with the inner tensors that run() leaves out. `extras` go to the session as they are.
  TracedRun run_traced(const Tensors& inputs, const Tensors& extras, const std::optional<Rounding>& rounding);
  // Those that a run on inputs of these names has given. It makes one if need be.
  std::vector<std::string> output_names(const Tensors& inputs);
  // Whether a run has returned inner tensors without being asked.
  bool gives_layers() const { return gives_layers_; }
  void adapt_by(const std::optional<Adaptation>& adaptation) { side_.adaptation = adaptation; }

  // As Session::step and Session::reset. The inputs must have the model's own names and types.
  Tensors step(const Tensors& inputs, const std::vector<StateLink>& links);
  void reset();
  // As Session::weights.
  Tensors weights(const Tensors& inputs, std::optional<size_t> index, const Tensors& extras = {});
  // The inputs under the model's own names and in its types.
  Tensors adapted(const Tensors& inputs) const;

  // There is one of the `roundings` for each run, or none at all.
  std::vector<Tensors> run_all(std::vector<Tensors> inputs, std::span<const Rounding> roundings = {});
  Timing time(const Tensors& inputs, const TimingRequest& request);
  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs);

  // Frees the model. What is known about it stays, but it cannot be run again.
  void close() { session_.reset(); }

  bool is_open() const { return session_ != nullptr; }

  const ModelOnBackend& side() const { return side_; }
  const SessionInfo& info() const { return info_; }
  std::optional<Signature> signature() const;
  const OwnPrecision& own_precision() const { return own_; }
  // The precision that the runtime computes in, where that is lower than the model's own.
  std::optional<Precision> lowered_precision() const;
  BackendReport report() const;

 private:
  TracedRun sorted_out(Tensors results);
  void name_outputs(Tensors& outputs) const;
  template <typename Call>
  auto explaining(const Call& call) const;
  Error explained(const std::exception& error, const std::string& stage) const;

  ModelOnBackend side_;
  bool keeps_low_ranks_;
  bool is_converted_;
  bool gives_layers_ = false;
  std::optional<Scratch> scratch_;
  std::unique_ptr<Session> session_;
  SessionInfo info_;
  std::optional<std::vector<Port>> ports_;
  OwnPrecision own_;
  std::map<std::vector<std::string>, std::vector<std::string>> output_names_;
};

// Whether the side's model is ONNX, and runs on these inputs on ONNX Runtime without optimisation.
bool runs_on_plain_runtime(const ModelOnBackend& side, const Tensors& inputs, const Settings& settings);

// A second runner that is made to compute in the model's own precision. Null if the first one already does, or if the
// back end has no option that makes it.
std::shared_ptr<Runner> at_full_precision(const Runner& runner);

}  // namespace twinrun
