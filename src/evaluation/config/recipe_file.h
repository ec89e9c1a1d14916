// twinrun's own configuration.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"

namespace twinrun {

// The last preset that a layer names comes first; then each layer in turn replaces the keys that it has.
void apply_settings(Recipe& recipe, const std::vector<Setting>& layers);

}  // namespace twinrun
