#include "evaluation/preprocess/prefetch.h"

#include <algorithm>

#include "core/parallel.h"

namespace twinrun {

std::vector<Chunk> in_chunks(const std::vector<size_t>& samples, size_t size) {
  std::vector<Chunk> chunks((samples.size() + size - 1) / size);
  for (size_t i = 0; i < samples.size(); ++i) chunks[i / size].push_back(samples[i]);
  return chunks;
}

Prefetch::Prefetch(const Preparer& preparer, std::vector<Chunk> chunks, ArrayFastPaths fast_paths)
    : preparer_(preparer), chunks_(std::move(chunks)), fast_paths_(fast_paths) {
  // Setting OpenCV's thread count makes it search for plugins, which takes over 10 ms, so arrays that need no OpenCV
  // skip it.
  if (!preparer.feeds_as_stored()) serial_.emplace();
  fill();
}

void Prefetch::fill() {
  while (ahead_.size() < depth_ && started_ < chunks_.size()) {
    Chunk chunk = std::move(chunks_[started_++]);
    const auto joins = [&](const Chunk& more) {
      return more.front() == chunk.back() + 1 && chunk.size() + more.size() <= most_joined_;
    };
    while (started_ < chunks_.size() && joins(chunks_[started_]))
      std::ranges::copy(chunks_[started_++], std::back_inserter(chunk));
    const bool may_map = fast_paths_.map_unit > 0 && chunk.size() % fast_paths_.map_unit == 0;
    // Mapping is faster than starting a thread, so it happens on this one. It is not put off, so that the kernel can
    // start to read ahead.
    const bool at_once = may_map && preparer_.can_map(chunk);
    ahead_.push_back(
        std::async(at_once ? std::launch::deferred : std::launch::async,
                   [this, may_map, chunk = std::move(chunk)] { return preparer_.prepare(chunk, may_map); }));
    if (at_once) ahead_.back().wait();
  }
}

// Sets how many samples may be joined into one request. A round trip to a worker costs up to a millisecond while
// threads are rescheduled, which favours long requests. They are still kept short enough for the progress bar to move,
// and far below the timeout.
void Prefetch::adjust_joining(size_t samples, size_t bytes) {
  constexpr double request_s = 0.2;
  constexpr size_t most_samples = 4096;
  const auto now = std::chrono::steady_clock::now();
  const double rate = static_cast<double>(last_samples_) / std::chrono::duration<double>(now - last_time_).count();
  const size_t limit = std::min(most_samples, most_request_bytes * samples / bytes);
  most_joined_ = static_cast<size_t>(std::min(static_cast<double>(limit), rate * request_s));
  last_samples_ = samples;
  last_time_ = now;
}

std::vector<Prepared> Prefetch::next() {
  constexpr size_t most_bytes_ahead = size_t{1} << 30;
  constexpr size_t most_threads = 16;
  std::vector<Prepared> samples = ahead_.front().get();
  ahead_.pop_front();
  size_t bytes = 1;
  for (const Prepared& sample : samples) {
    for (const NamedTensor& named : sample.views) bytes += named.tensor.nbytes();
  }
  if (const auto& block = samples.front().block) {
    for (const NamedTensor& named : *block) bytes += named.tensor.nbytes();
    if (fast_paths_.join) adjust_joining(samples.size(), bytes);
  }
  // One thread reads arrays faster than any model takes them.
  const size_t threads = samples.front().block ? 1 : std::min<size_t>(core_count(), most_threads);
  depth_ = std::clamp<size_t>(most_bytes_ahead / bytes, 1, threads);
  fill();
  return samples;
}

}  // namespace twinrun
