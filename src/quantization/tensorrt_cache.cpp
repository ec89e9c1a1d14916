#include "quantization/tensorrt_cache.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {

int64_t tensorrt_release_number(const std::string& release) {
  const std::vector<std::string> words = split(release, ".");
  std::array<int64_t, 3> parts{};
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = i < words.size() ? parse_integer(words[i]).value_or(-1) : -1;
    if (parts[i] < 0 || parts[i] > 99)
      fail_input("'{}' is no release of TensorRT. Write it with three numbers, as in 8.6.2", release);
  }
  const auto [major, minor, patch] = parts;
  // TensorRT-RTX counts its releases from 1.
  if (major < 7 || major > 10) {
    fail_input(
        "release {} reads no calibration cache: TensorRT 7 to 10 do, and 11 and TensorRT-RTX have no calibrator. Leave "
        "out --tensorrt-cache, and give it the symmetric model that -o writes",
        release);
  }
  return major * (major < 10 ? 1000 : 10000) + minor * 100 + patch;
}

void write_tensorrt_cache(const fs::path& path, const Calibration& calibration, int64_t release_number) {
  // TensorRT checks the algorithm's name against the calibrator that reads the file, so this names its default one.
  std::string text = fmt::format("TRT-{}-EntropyCalibration2\n", release_number);
  for (const auto& [name, range] : calibration.ranges) {
    const double peak = std::max(-range.low, range.high);
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(static_cast<float>((peak > 0 ? peak : 1) / 127)));
  }
  write_file(path, text);
}

}  // namespace twinrun
