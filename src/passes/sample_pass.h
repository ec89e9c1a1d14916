// Runs models on samples, each of which is one call.
#pragma once

#include "passes/pass.h"

namespace twinrun {

class SamplePass : public Pass {
 public:
  // `samples` stand in for the inputs that the options describe.
  SamplePass(Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples);

  // For samples that the caller has drawn at random itself.
  void mark_as_seeded() { samples_.seeded = true; }
  void add_note(std::string note) { samples_.notes.push_back(std::move(note)); }

  PassKind kind() const override { return PassKind::samples; }
  const Samples& samples() const override { return samples_; }
  void run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) override;
  std::vector<SinglePass> single_passes(const CheckRun& check_run) override;
  void describe(const CheckRun& check_run, Comparison& comparison) override;
  std::vector<StateLink> state_links(const ModelOnBackend& /*side*/) const override { return {}; }

 private:
  Samples samples_;
  Progress progress_;
};

}  // namespace twinrun
