// The steps under `preprocess`.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"

namespace twinrun {

std::vector<Step> read_steps(const Setting& list);

// One number for both, or [height, width].
std::array<int64_t, 2> read_size(const Setting& setting);
// One number, or one for each of three channels.
std::vector<double> read_channel_values(const Setting& setting, bool divides = false);
// Throws if the library has no such filter.
Filter read_filter(const Setting& setting, bool as_pillow);

}  // namespace twinrun
