// Notices a model that does no better than guessing, since its labels are then more likely misread than it is bad.
#pragma once

#include <string>
#include <vector>

#include "twinrun/eval_result.h"

namespace twinrun {

// For classes of samples or of pixels. Empty if the model does better.
std::string chance_note(const std::string& backend, const std::vector<Confusion>& confusion, size_t samples);
// For detections, given their AP at an IoU of 0.5.
std::string chance_note(const std::string& backend, double ap50);

}  // namespace twinrun
