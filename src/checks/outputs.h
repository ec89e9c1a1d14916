// The outcomes of the checks that hold outputs against the reference's.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// The check must have run. Its notes go into the run.
CheckOutcome judge_outputs(ComparisonRun& run, const CheckRun& check_run);
// The check `full_precision`, which a runtime that has lowered the precision by itself must pass too.
CheckOutcome judge_rerun(ComparisonRun& run, const Criteria& criteria);
CheckOutcome judge_yardstick(const CheckRun& check_run);
// `has_failed` says that the logits have failed another check already.
CheckOutcome judge_divergence(const Sequence& sequence, std::optional<double> max_kl, Precision precision,
                              bool has_failed);

}  // namespace twinrun
