// Gives the checks outputs that were saved, as if they came from live runs.
#pragma once

#include "passes/pass.h"
#include "passes/saved_run.h"

namespace twinrun {

class SavedPass : public Pass {
 public:
  explicit SavedPass(const DiffOptions& options);

  PassKind kind() const override { return PassKind::saved; }
  const Samples& samples() const override { return samples_; }
  void run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) override;
  std::vector<SinglePass> single_passes(const CheckRun& /*check_run*/) override { return {}; }
  void describe(const CheckRun& check_run, Comparison& comparison) override;
  std::vector<StateLink> state_links(const ModelOnBackend& /*side*/) const override { return {}; }

  const SavedRun& reference() const { return reference_; }
  const SavedRun& test() const { return test_; }
  const Precisions& precisions() const { return precisions_; }

 private:
  void add_sample(CheckRun& check_run, size_t index, const Sample& sample, const Tensors& expected);

  SavedRun reference_;
  SavedRun test_;
  Samples samples_;            // Their inputs are empty unless the reference is a recording.
  std::vector<size_t> order_;  // For each sample of the reference, its index on the test side.
  Precisions precisions_;
  std::optional<PortSources> layouts_;
  Progress progress_;
};

}  // namespace twinrun
