// Reads twinrun's own configuration format.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"
#include "model/metadata.h"

namespace twinrun {

// Applies the layers, which are the file and each --set, in order, so that later keys replace earlier ones. The last
// preset that any of them names is applied before all of them.
void apply_settings(Recipe& recipe, const std::vector<Setting>& layers);
// Applies them again, over the preset that the model's metadata gives, unless they name another kind of preset or
// leave nothing to it. Returns whether it did.
bool apply_metadata(Recipe& recipe, const std::vector<Setting>& layers, const ModelMetadata& metadata);

}  // namespace twinrun
