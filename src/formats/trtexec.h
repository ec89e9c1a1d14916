// Reads the files that TensorRT's trtexec writes.
#pragma once

#include <optional>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// --exportOutput prints this many significant digits.
inline constexpr int trtexec_digits = 6;

// Reads the JSON of --exportOutput, as float64 because the file names no type. Returns nullopt for another kind of
// JSON.
std::optional<Tensors> read_trtexec_json(const fs::path& path);

// A file of --dumpRawBindingsToFile, which is named NAME.input|output.1.1000.FP32.raw. A scalar has no sizes there.
struct TrtexecDump {
  std::string name;
  bool is_output = false;
  DType dtype = DType::float32;
  Shape shape;
};
std::optional<TrtexecDump> parse_trtexec_name(const fs::path& path);

// The one of `names` that trtexec writes as `dumped` in the name of a file, if there is exactly one. It turns all but
// letters, digits and ._-, into underscores, and puts "..." for the middle of a long name.
std::optional<std::string> name_dumped_as(const std::string& dumped, const std::vector<std::string>& names);

}  // namespace twinrun
