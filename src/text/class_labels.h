// Turns the labels of texts, as they are written, into a classifier's classes.
#pragma once

#include "evaluation/dataset/plan.h"

namespace twinrun {

// `names` are the model's classes, unless the recipe lists its own. Throws on a label that is neither one of them nor a
// whole number.
void number_labels(Plan& plan, std::vector<std::string> names);

}  // namespace twinrun
