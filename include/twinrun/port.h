// What a model declares about one input or output.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/dtype.h"

namespace twinrun {

// The sizes that a compiled model takes on a dynamic axis, and the one that it was tuned for.
struct SizeRange {
  int64_t min = 0;
  int64_t opt = 0;
  int64_t max = 0;
};

struct Axis {
  int64_t size = -1;  // Negative on a dynamic axis.
  std::string name;
  std::optional<SizeRange> range;
};

struct Port {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<Axis>> axes;  // Absent when even the rank is unknown.
  std::string unsupported_type;           // "sequence", "string", ...: a type that a Tensor cannot hold.
};

// As in "float32[batch,3,224,224]".
std::string type_text(const Port& port);

}  // namespace twinrun
