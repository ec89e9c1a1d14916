// Decodes the frames of a video that a model is to see.
#pragma once

#include "evaluation/config/recipe.h"
#include "twinrun/backend.h"

namespace twinrun {

// The distinct frames of a sample, and the order in which the model sees them. A picture is a single frame.
struct DecodedFrames {
  std::vector<Tensor> frames;
  std::vector<size_t> order;
};

// Sorted, and each once.
std::vector<int64_t> distinct(std::vector<int64_t> numbers);
std::vector<size_t> places_in(const std::vector<int64_t>& sorted, const std::vector<int64_t>& numbers);

// `decoder` is the helper for videos. Throws if the file is bad.
DecodedFrames read_video(Backend& decoder, const fs::path& path, const FrameSampling& sampling, Colors colors);

}  // namespace twinrun
