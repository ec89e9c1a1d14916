// Ultralytics' data.yaml, which names a dataset's folders and classes.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"
#include "model/metadata.h"

namespace twinrun {

bool is_ultralytics_file(const Setting& file);
bool is_yaml_path(const fs::path& path);

// Sets the recipe's labels to those of the validation pictures, and its data and classes unless it has its own.
void apply_ultralytics_file(Recipe& recipe, const fs::path& path);

}  // namespace twinrun
