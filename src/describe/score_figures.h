// The figures that the HTML report shows for score and eval.
#pragma once

#include "twinrun/eval_result.h"

namespace twinrun {

std::vector<Figure> figures_of(const ScoreResult& result);
// The figures that only eval has: confusion matrices, and the samples whose answer changed.
std::vector<Figure> sample_figures(const EvalResult& result);

std::string class_text(const Scores& scores, const std::optional<int64_t>& id);
std::string flip_text(const Scores& scores, const Flip& flip);
std::string change_text(const Difference& change);

}  // namespace twinrun
