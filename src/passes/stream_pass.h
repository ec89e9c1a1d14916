// Runs models that read a stream. Every side gets the same chunks, and keeps its own state.
#pragma once

#include "passes/pass.h"
#include "passes/stream.h"

namespace twinrun {

class StreamPass : public Pass {
 public:
  StreamPass(Sides& sides, const CompareOptions& options);

  PassKind kind() const override { return PassKind::stream; }
  const Samples& samples() const override { return chunks_; }
  void run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) override;
  std::vector<SinglePass> single_passes(const CheckRun& check_run) override;
  void describe(const CheckRun& check_run, Comparison& comparison) override;
  std::vector<StateLink> state_links(const ModelOnBackend& side) const override;

 private:
  std::vector<SinglePass> passes_on(const CheckRun& check_run, const Sample& fed) const;

  std::vector<StreamLink> links_;
  bool hides_state_ = false;  // A side holds its state inside, and so has none to compare.
  Samples chunks_;
  // These are chunks with the reference's state. A stream may start without a state and end in silence, and a layer
  // that reads zeros hides any wrong weight.
  Sample last_fed_;
  Sample loudest_fed_;  // Of those after the first.
  std::map<const CheckRun*, Sample> worst_fed_;
  Progress progress_;
};

}  // namespace twinrun
