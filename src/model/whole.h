// Finds a model's missing and damaged files before a runtime does, which would seem to have failed itself.
#pragma once

#include "core/file.h"

namespace twinrun {

// Throws, with the file's name, if a file of the model is missing, is cut short, or is only a Git LFS pointer. ONNX's
// weights are checked when its graph is read.
void require_whole(const fs::path& model);
// The same for one file of weights.
void require_whole_weights(const fs::path& path);
void refuse_lfs_pointer(const fs::path& path);

}  // namespace twinrun
