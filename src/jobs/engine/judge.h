// Whether one output of one sample matches. docs/verdict.md states these rules.
#pragma once

#include "jobs/engine/noise.h"
#include "metrics/statistics.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct Rule {
  Precision precision = Precision::fp32;
  bool quantized = false;  // The model rounds to whole steps.
  Criteria criteria;

  bool has_steps() const { return quantized || precision == Precision::int8; }
  // The largest multiple of the noise that matches. A whole step is already more than a kernel needs.
  double limit() const { return has_steps() ? 4 : 10; }
  Precision shown_precision() const { return has_steps() ? Precision::int8 : precision; }
  std::optional<Tolerance> tolerance_for(const std::string& output) const;
  // The same rule with no tolerances, names or exceptions: for tensors that are not the model's outputs.
  Rule for_inner_tensors() const { return {precision, quantized}; }
};

struct Judgement {
  bool passed = true;
  bool doubtful = false;  // It passed only because the noise is of the size of the signal.
  std::string bound;      // As in OutputResult.
  std::string problem;    // Empty if it passed.
  // The error over what is allowed for it, in units where Rule::limit() passes. Infinite where no multiple describes
  // it.
  double ratio = 0;
  Statistics statistics;  // Empty if the shapes differ.
};

// `draws` caps the perturbed runs that are spent on an output which is far off.
Judgement judge(const NamedTensor& reference, const Tensor& test, Noise& noise, const Rule& rule,
                int draws = most_draws);

// The largest ratio among the reference's tensors; `test` has the same names.
double worst_ratio(const Tensors& reference, const Tensors& test, Noise& noise, const Rule& rule,
                   int draws = most_draws);

}  // namespace twinrun
