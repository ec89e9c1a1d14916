// A check whose samples are the steps of sequences.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

// Both are counted from 0.
struct StepPlace {
  size_t sequence = 0;
  size_t step = 0;
};

class StepCheck {
 public:
  StepCheck(CheckKind kind, MatchRule rule) : accumulator_(kind, std::move(rule)) {}

  // `name` is that of the sequence, and `inputs` tell one step from another. Returns whether the step passed.
  bool add(StepPlace place, const std::string& name, const Tensors& inputs, const Tensors& reference,
           const Tensors& test, Noise noise);

  const CheckAccumulator& accumulator() const { return accumulator_; }
  const MatchRule& rule() const { return accumulator_.rule(); }
  // The earliest step that fails in any sequence.
  const std::optional<StepPlace>& first_wrong() const { return first_wrong_; }
  // Sets the first wrong step and the ratios.
  void report_to(Sequence& sequence) const;

 private:
  CheckAccumulator accumulator_;
  std::optional<StepPlace> first_wrong_;
  std::string first_wrong_name_;
  std::vector<double> ratios_;
};

// A run for each test side, with its reports, notes and load errors.
std::deque<ComparisonRun> begin_runs(const Sides& sides);

// Gives the run its checks, verdict and headline. The checks come in the order in which they say most about the first
// wrong step; `obstacle` is why noise could not be measured.
void conclude_steps(ComparisonRun& run, const std::vector<const StepCheck*>& checks, const std::string& obstacle,
                    const Criteria& criteria, size_t sequences);

}  // namespace twinrun
