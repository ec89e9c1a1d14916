#include "evaluation/preprocess/frame_sampling.h"

#include <algorithm>
#include <cmath>

namespace twinrun {
namespace {

// Fractions are kept until the very end, since they decide where a clip wraps round.
std::vector<double> clip_starts(const FrameSampling& sampling, double total) {
  const auto clips = static_cast<double>(sampling.num_clips);
  const int64_t count = sampling.num_clips * (sampling.twice_sample ? 2 : 1);
  const double slack =
      std::max(0.0, total - static_cast<double>((sampling.clip_len - 1) * sampling.frame_interval + 1));
  std::vector<double> starts;
  for (int64_t i = 0; i < count; ++i) {
    if (sampling.clip_len == 1) {
      starts.push_back(static_cast<double>(i % sampling.num_clips) * (total / clips) +
                       (i < sampling.num_clips ? total / clips / 2 : 0));
    } else {
      starts.push_back(clips == 1 ? std::floor(slack / 2)
                                  : std::nearbyint(static_cast<double>(i) * (slack / (clips - 1))));
    }
  }
  return starts;
}

std::vector<double> dense_starts(const FrameSampling& sampling, int64_t total) {
  const int64_t last = std::max<int64_t>(0, total - sampling.sample_range);
  const int64_t positions = sampling.num_sample_positions;
  std::vector<double> starts;
  for (int64_t position = 0; position < positions; ++position) {
    const double step = static_cast<double>(last) / static_cast<double>(std::max<int64_t>(positions - 1, 1));
    const int64_t start =
        position > 0 && position == positions - 1 ? last : static_cast<int64_t>(static_cast<double>(position) * step);
    for (int64_t i = 0; i < sampling.num_clips; ++i)
      starts.push_back(static_cast<double>((start + i * (sampling.sample_range / sampling.num_clips)) % total));
  }
  return starts;
}

std::vector<int64_t> uniform_frames(const FrameSampling& sampling, double total) {
  const double segment = (total - 1) / static_cast<double>(sampling.clip_len);
  std::vector<int64_t> frames;
  for (int64_t clip = 0; clip < sampling.num_clips; ++clip) {
    const auto shift =
        static_cast<int64_t>(segment / static_cast<double>(sampling.num_clips + 1) * static_cast<double>(clip + 1));
    for (int64_t i = 0; i < sampling.clip_len; ++i)
      frames.push_back(std::llrint(segment * static_cast<double>(i)) + shift);
  }
  return frames;
}

}  // namespace

std::vector<int64_t> sample_frames(const FrameSampling& sampling, int64_t total_frames) {
  const auto total = static_cast<double>(total_frames);
  if (sampling.mode == FrameSampling::Mode::uniform) return uniform_frames(sampling, total);
  std::vector<int64_t> frames;
  for (const double start : sampling.mode == FrameSampling::Mode::dense ? dense_starts(sampling, total_frames)
                                                                        : clip_starts(sampling, total)) {
    double last_inside = 0;
    for (int64_t i = 0; i < sampling.clip_len; ++i) {
      const double frame = start + static_cast<double>(i * sampling.frame_interval);
      if (frame < total) last_inside = frame;
      frames.push_back(static_cast<int64_t>(sampling.repeat_last ? last_inside : std::fmod(frame, total)));
    }
  }
  return frames;
}

}  // namespace twinrun
