// Decides whether one output of one sample matches. docs/verdict.md states the rules.
#pragma once

#include "metrics/statistics.h"
#include "twinrun/jobs.h"
#include "verdict/noise.h"
#include "verdict/policy.h"

namespace twinrun {

inline bool is_set(const Tolerance& tolerance) { return tolerance.atol || tolerance.rtol || tolerance.min_cosine; }

// What a tensor is judged by: the precision whose rounding is allowed, and the user's own criteria.
struct MatchRule {
  Precision precision = Precision::fp32;
  bool quantized = false;  // The noise comes from a quantized model. `precision` is then that of its float layers.
  Criteria criteria;
  bool judges_logits = false;  // Their divergence, and not their relative error, says whether they are useless.

  // Whether quantization error is allowed, because a model is quantized or because the user allows int8 or int4.
  bool is_quantized() const { return quantized || is_integer(precision); }
  // The largest multiple of the noise that matches.
  double limit() const { return quantized ? policy::quantized_noise_limit : policy::noise_limit; }
  // The precision that results name.
  Precision shown_precision() const { return quantized ? std::max(precision, Precision::int8) : precision; }
  // The user's tolerance for an output, if there is one.
  std::optional<Tolerance> tolerance_for(const std::string& output) const;
  // Whether the user's tolerance covers every float output, so that no noise is needed.
  bool has_whole_tolerance() const { return is_set(criteria.tolerance); }
  // Whether an output of this type is judged against rounding. Any other must be equal.
  bool rounds(DType dtype) const {
    return is_float(dtype) || (is_quantized() && (dtype == DType::int8 || dtype == DType::uint8));
  }
  // The same rule without the user's criteria, which are about the model's outputs only.
  MatchRule for_inner_tensors() const { return {precision, quantized}; }
};

// What an error was held against.
enum class Bound {
  none,       // Nothing was needed, as for equal tensors or different shapes.
  measured,   // The noise of perturbed runs.
  stated,     // The stated bound for the type, because the noise could not be measured.
  tolerance,  // The user's atol, rtol or cosine.
  exact,      // Integers, which must be equal.
};

// The name in results.
std::string to_string(Bound bound);

struct Judgement {
  bool passed = true;
  bool doubtful = false;  // It passed only because the noise is as large as the signal.
  Bound bound = Bound::none;
  std::string problem;  // Why it failed. Empty if it passed.
  std::string allowed;  // What would have passed, as a clause that can follow `problem`. It may be empty.
  // The error as a multiple of the noise. Up to MatchRule::limit() passes. It is infinite for a failure that has no
  // size, such as another shape.
  double ratio = 0;
  Statistics statistics;  // Empty if the shapes differ.
};

// Makes as many perturbed runs as the verdict needs, but no more than `noise_runs` for an output that is far off.
Judgement judge(const NamedTensor& reference, const Tensor& test, Noise& noise, const MatchRule& rule,
                int noise_runs = policy::most_noise_runs);

// For each of the output's parts, the error from which on it would fail, in L2 and relative to that part. Empty where
// no size fails, as with a minimum cosine alone.
std::vector<double> resolution_of(const NamedTensor& reference, const Tensor& test, Noise& noise,
                                  const MatchRule& rule);

// The largest ratio among the reference's tensors. `test` has tensors of the same names.
double worst_ratio(const Tensors& reference, const Tensors& test, Noise& noise, const MatchRule& rule,
                   int noise_runs = policy::most_noise_runs);

}  // namespace twinrun
