// The JSON that Polygraphy's --save-inputs and --save-outputs write.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

struct PolygraphyRun {
  std::string runner;  // Empty in a file of inputs.
  std::vector<Tensors> iterations;
};

std::vector<PolygraphyRun> read_polygraphy(const fs::path& path);

}  // namespace twinrun
