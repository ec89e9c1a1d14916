// Encodes a message's tensors as a list in JSON, with their bytes in a file that both processes map.
#pragma once

#include "core/file.h"
#include "core/json.h"
#include "twinrun/tensor.h"

namespace twinrun {

// Sets `tensors` in the message, and returns the file that holds their bytes; it is not open if they have none. With
// `may_repeat`, runs that have the same names, types and shapes are listed once, and `repeat` counts them.
Descriptor put_tensors(const Tensors& tensors, bool may_repeat, Json& message);
// Returns the tensors as views of the file, which must be sealed against shrinking unless `any_file` is set.
Tensors map_tensors(const Json& message, const Descriptor& memory, bool any_file);

// Encodes ASCII as a string and any other text as a list of bytes. Paths, names and option values may hold bytes that
// are not UTF-8, which a JSON string cannot.
Json exact_text(const std::string& text);
std::string text_from_json(const Json& value);
DType dtype_from_json(const Json& value);

}  // namespace twinrun
