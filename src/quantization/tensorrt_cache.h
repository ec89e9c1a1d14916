// Writes ranges as the calibration cache that TensorRT's implicit quantization reads.
#pragma once

#include "quantization/files.h"

namespace twinrun {

// The number by which a cache names a release: 8602 for "8.6.2", and 100300 for "10.3.0.30". Throws if the text is no
// release, or one that reads no cache.
int64_t tensorrt_release_number(const std::string& release);

void write_tensorrt_cache(const fs::path& path, const Calibration& calibration, int64_t release_number);

}  // namespace twinrun
