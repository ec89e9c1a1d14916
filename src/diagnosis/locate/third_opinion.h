// Tells which side is wrong about a culprit, by running it on ONNX's reference evaluator and on other runtimes.
#pragma once

#include <future>

#include "diagnosis/locate/finding.h"

namespace twinrun {

class ThirdOpinion {
 public:
  // `reference` and `test` are the back ends that disagree, which get no vote. With two models, both are the back end
  // that ran them. The voters start in the background, since Python takes a while.
  ThirdOpinion(const ModelOnBackend& reference, const ModelOnBackend& test, const Settings& settings);

  // Runs the finding's replay on every voter that is installed, and records in the finding what they say.
  void ask(Finding& finding);

 private:
  struct Votes;
  Votes vote(const Cut& cut, const Replay& replay) const;
  void judge_runtimes(Finding& finding, const Replay& replay) const;
  void judge_models(Finding& finding, const Replay& replay) const;

  std::string reference_label_;
  std::vector<ModelOnBackend> voters_;
  std::future<void> started_;
  size_t asked_ = 0;
};

}  // namespace twinrun
