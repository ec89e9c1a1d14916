// How far one back end's prediction agrees with the first back end's.
#pragma once

#include <functional>

#include "evaluation/config/recipe.h"

namespace twinrun {

// Boxes with lower scores appear and disappear with rounding, so only those from this score on need a match.
inline constexpr double confident_score = 0.25;

// The class with the highest score, or nothing if the scores hold NaN.
std::optional<int64_t> predicted_class(const Tensor& prediction);

// Returns how many labels, boxes or pixels agree, and how many were compared.
std::array<double, 2> agreement(Task task, const Tensor& first, const Tensor& prediction);

// The confident boxes of two predictions for a picture, in its pixels, and drawn as `boxes` draws them. `name_of`
// gives the name of a class by its number, or nothing.
std::vector<Outline> confident_outlines(const Tensor& first, const Tensor& prediction,
                                        const std::function<std::string(double)>& name_of);

}  // namespace twinrun
