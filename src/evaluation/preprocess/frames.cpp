#include "evaluation/preprocess/frames.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "evaluation/preprocess/frame_sampling.h"

namespace twinrun {

std::vector<int64_t> distinct(std::vector<int64_t> numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  return numbers;
}

std::vector<size_t> places_in(const std::vector<int64_t>& sorted, const std::vector<int64_t>& numbers) {
  std::vector<size_t> places;
  for (const int64_t number : numbers)
    places.push_back(static_cast<size_t>(std::ranges::lower_bound(sorted, number) - sorted.begin()));
  return places;
}

DecodedFrames read_video(Backend& decoder, const fs::path& path, const FrameSampling& sampling, Colors colors) {
  if (InputFile(path).size() == 0) fail_input("{} is empty", path.string());
  try {
    const auto video = decoder.load({.model = path});
    // The frame count in a video's header may be wrong. It is tried first, and the video is decoded again if the real
    // count differs.
    int64_t count = std::clamp<int64_t>(parse_integer(video->info().settings.at("frames")).value_or(1), 1, INT32_MAX);
    for (int attempt = 0; attempt < 2 && count > 0; ++attempt) {
      const std::vector<int64_t> numbers = sample_frames(sampling, count);
      const std::vector<int64_t> wanted = distinct(numbers);
      const Tensors got = video->run({{"wanted", Tensor::copy_of(DType::int64, {std::ssize(wanted)}, wanted.data())}});
      if (std::exchange(count, got.at(0).tensor.values<int64_t>()[0]) != count) continue;
      DecodedFrames decoded{.order = places_in(wanted, numbers)};
      for (size_t i = 0; i < wanted.size(); ++i) decoded.frames.push_back(convert_colors(got.at(i + 1).tensor, colors));
      return decoded;
    }
    fail_input("{}", count == 0 ? "it has no frame that can be decoded"
                                : "its number of frames changes from one reading to the next");
  } catch (const Error& error) {
    fail_input("cannot decode {}: {}", path.string(), error.what());
  }
}

}  // namespace twinrun
