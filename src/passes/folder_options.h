// Reads the user's options in the light of what the models' folders say.
#pragma once

#include "passes/sides.h"

namespace twinrun {

// Pictures are the prompts of a model that describes them. A sentence-transformers model never reads its pooler, so an
// export may leave that out.
CompareOptions for_folders(CompareOptions options, const Sides& sides);

}  // namespace twinrun
