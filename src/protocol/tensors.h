// A message's tensors: a list in JSON, and their bytes in a memory file.
#pragma once

#include "core/file.h"
#include "core/json.h"
#include "twinrun/tensor.h"

namespace twinrun {

// Sets `tensors` in the message. If `may_repeat`, the runs of a list that are all alike are listed once, with `repeat`.
// The file is closed if no tensor has any bytes.
Descriptor put_tensors(const Tensors& tensors, bool may_repeat, Json& message);
// Views of the file, which must be sealed against shrinking unless `any_file`.
Tensors map_tensors(const Json& message, const Descriptor& memory, bool any_file);

// Paths, names and option values may hold bytes that are not UTF-8, which JSON text cannot.
Json exact_text(const std::string& text);
std::string text_from_json(const Json& value);
DType dtype_from_json(const Json& value);

}  // namespace twinrun
