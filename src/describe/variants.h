// Describes the variants of one model in a folder, for someone who must choose one.
#pragma once

#include "twinrun/eval_result.h"

namespace twinrun {

// Every run of the result must have its `variant`.
Table variant_table(const EvalResult& result);
Figure accuracy_against_time(const EvalResult& result);

}  // namespace twinrun
