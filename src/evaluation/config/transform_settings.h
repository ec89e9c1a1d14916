// Reads the transforms that a configuration lists under `preprocess`.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"

namespace twinrun {

std::vector<PictureTransform> read_transforms(const Setting& list);

// Reads [height, width], or one number for both.
std::array<int64_t, 2> read_size(const Setting& setting);
// Reads one number, or one for each of three channels. With `divides`, a zero is refused.
std::vector<double> read_channel_values(const Setting& setting, bool divides = false);
// Throws if the library has no such filter.
Filter read_filter(const Setting& setting, bool as_pillow);

}  // namespace twinrun
