// A model is judged at the coarsest precision that occurs anywhere in it. That is too loose for an output which no
// narrow type lies on the way to, so the check `own_precision` judges such outputs again.
#pragma once

#include "execution/model_on_backend.h"
#include "verdict/judge.h"

namespace twinrun {

// The rule for that check: fp32, with every other output left out. Gives nothing if there is no such output, or if the
// models are not both ONNX. `links` say which outputs come back as inputs, and bring their rounding with them.
std::optional<MatchRule> rule_for_fp32_outputs(const ModelOnBackend& reference, const ModelOnBackend& test,
                                               const Criteria& criteria, const std::vector<StateLink>& links);

}  // namespace twinrun
