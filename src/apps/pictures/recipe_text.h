// Says how two recipes differ, and writes one as a configuration for eval.
#pragma once

#include "apps/pictures/recipe.h"
#include "verdict/causes.h"

namespace twinrun {

// Both are from one file. A setting differs only if no value of it fits both tensors.
std::vector<ProvedCause> recipe_differences(const PictureRecipe& reference, const PictureRecipe& test);

// The rule that fits all of one program's pictures. What eval cannot do is named in a comment.
std::string recipe_as_configuration(const std::vector<PictureRecipe>& recipes);

}  // namespace twinrun
