// Whether an explanation brings an output's error down to the noise. A false cause is worse than none.
#pragma once

#include <functional>

#include "jobs/engine/tally.h"

namespace twinrun {

// One failing output on one sample.
struct Observation {
  Tensor reference;
  Tensor test;
  Spread noise;
};

using Observations = std::vector<Observation>;
using Transform = std::function<Tensor(const Tensor&)>;

// From each sample on which the output failed.
Observations observe(const std::vector<Evidence>& evidence, const std::string& output, const Rule& rule);

// The error over the noise. Infinite if the shapes, or the places of NaN, differ.
double misfit(const Observation& observed);

// A prediction explains an error only if the test side is far closer to it than it is to being constant.
bool is_telling(const Tensor& prediction, const Tensor& test);

// The error must come within the limit, and to a small part of what it was.
bool is_cured(double before, double after, const Rule& rule);

// The worst misfit once `transform` is applied to one side, if that cures every observation.
std::optional<double> cure_by_changing_test(const Observations& observations, const Transform& transform,
                                            const Rule& rule);
// The reference's noise is carried through the transform.
std::optional<double> cure_by_changing_reference(const Observations& observations, const Transform& transform,
                                                 const Rule& rule);

// As in "(error then 0.8 x the noise)".
std::string cure_text(double ratio);

// The outputs that failed on any sample.
std::vector<std::string> failed_outputs(const std::vector<Evidence>& evidence);

}  // namespace twinrun
