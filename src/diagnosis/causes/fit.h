// Tests whether an explanation brings an output's error down to the noise. A false cause is worse than none, so each
// explanation has to pass these tests before it is reported.
#pragma once

#include <functional>

#include "passes/check_accumulator.h"
#include "verdict/causes.h"

namespace twinrun {

// One failing output on one sample.
struct Observation {
  Tensor reference;
  Tensor test;
  ErrorProfile noise;
};

using Observations = std::vector<Observation>;
using Transform = std::function<Tensor(const Tensor&)>;

// One observation for each sample on which the output failed.
Observations observe(const std::vector<FailedSample>& failures, const std::string& output, const MatchRule& rule);

// The error as a multiple of the noise. It is infinite if the shapes differ, or NaN is in different places.
double error_ratio(const Observation& observed);

// Whether the test side is far closer to the prediction than a constant would be. A prediction that hardly varies fits
// too easily to prove anything.
bool is_informative(const Tensor& prediction, const Tensor& test);

// The one meaning of "cured": the ratio was above the limit, is now within it, and has shrunk by policy::cure_factor.
bool is_cured(double before, double after, const MatchRule& rule);

// A cure also stands if it leaves a tiny share of the error, and no more than weights in fp16 would, which converters
// use unasked. `expected` and `got` are the two sides' outputs after it.
bool leaves_only_fp16(const FailedSample& failure, const Tensors& expected, const Tensors& got);

// Applies `transform` to the test side. If that cures every observation, gives the worst ratio that is left.
std::optional<double> cure_by_changing_test(const Observations& observations, const Transform& transform,
                                            const MatchRule& rule);
// The same for a transform of the reference. Its noise is transformed along with it.
std::optional<double> cure_by_changing_reference(const Observations& observations, const Transform& transform,
                                                 const MatchRule& rule);

// As in "(the error is then 0.8 x the noise)".
std::string cure_text(double ratio);

// The outputs that failed on any sample.
std::vector<std::string> failed_outputs(const std::vector<FailedSample>& failures);

}  // namespace twinrun
