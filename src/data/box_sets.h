// Reads the boxes of one side of a comparison from a file, a folder or memory.
#pragma once

#include "core/box.h"
#include "core/file.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

BoxSet read_boxes(const BoxSource& source);

// The test side has the reference's format and columns, unless it states its own.
BoxSource with_columns_of(const BoxSource& reference, BoxSource test);

}  // namespace twinrun
