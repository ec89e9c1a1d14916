// A check that holds the outputs of one run against another's, while a Pass feeds it.
#pragma once

#include "passes/check_accumulator.h"
#include "passes/near_ties.h"
#include "verdict/perturber.h"
#include "verdict/yardstick.h"

namespace twinrun {

// Inputs on which two loaded models make one call each, with any state among them. The models can be looked into there.
struct SinglePass {
  Runner* reference = nullptr;
  Runner* test = nullptr;
  Samples samples;
  size_t index = 0;      // Of the sample that is likeliest to show a fault.
  std::string left_out;  // What the sample lacks of the one that the outputs were judged on, and why.
};

Samples one_sample(Sample sample);

// Both are counted from 0.
struct StepPlace {
  size_t sequence = 0;
  size_t step = 0;
};

// What a check over steps has seen besides the sums of its accumulator.
struct StepLog {
  std::vector<double> ratios;            // For each step, the largest in any sequence.
  std::optional<StepPlace> first_wrong;  // The earliest step that fails in any sequence.
  std::string first_wrong_name;
  size_t judged = 0;
  size_t left_out = 0;  // A server gave nothing for these.
  // The passes that may show that step's fault, likeliest first. Making them costs runs of the reference.
  std::function<std::vector<SinglePass>()> wrong_passes;
};

// One check in progress: its two loaded models, the source of its noise, and its results so far. Saved tensors have
// neither models nor a perturber.
struct CheckRun {
  std::shared_ptr<Runner> reference;
  std::shared_ptr<Runner> test;
  std::shared_ptr<Perturber> perturber;
  CheckAccumulator accumulator;
  bool perturbs_test = false;          // The noise is that of the test model, which alone is quantized.
  bool reads_rerun = false;            // The test side is its second run, at full precision.
  std::optional<Yardstick> yardstick;  // If there is one, it gets the outputs, and the accumulator stays empty.
  std::optional<Failure> error;        // A runtime's failure. The check gets no more samples after it.
  std::string obstacle;                // Why the noise could not be measured.
  StepLog steps;
  std::shared_ptr<NearTies> ties;  // Null where indices must be equal.
  // If set, it sees both sides' outputs for each sample.
  std::function<void(size_t index, const Sample& sample, const Tensors& expected, const Tensors& got)> on_outputs;

  CheckKind kind() const { return accumulator.kind(); }
  const MatchRule& rule() const { return accumulator.rule(); }
  // A new check of the same sides under the same rule.
  CheckRun again_as(CheckKind other) const;

  // Keeps a runtime's failure in `error`, and says there that it came at `place`. Bad input is thrown.
  void attempt(const std::string& place, const std::function<void()>& work);
  SampleOutcome add(size_t index, const Sample& sample, const Tensors& expected, const Tensors& got, Noise& noise);
  // `sample` has the name of the sequence, and inputs that tell one step from another. Returns whether the step passed.
  bool add_step(StepPlace place, const Sample& sample, const Tensors& expected, const Tensors& got, Noise noise);
  bool is_first_wrong(StepPlace place) const;
};

}  // namespace twinrun
