// Gives a dataset of texts the task that its models have, and reads its labels for that.
#pragma once

#include "evaluation/dataset/plan.h"

namespace twinrun {

// `classes` are a classifier's, unless the recipe lists its own. Throws on a label that is neither one of them nor a
// whole number.
void settle_text_task(Plan& plan, Task task, std::vector<std::string> classes);

}  // namespace twinrun
