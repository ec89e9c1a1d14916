// Reads the boxes of one side of a comparison from a file, a folder or memory.
#pragma once

#include "core/box.h"
#include "core/file.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

BoxSet read_boxes(const BoxSource& source);

}  // namespace twinrun
