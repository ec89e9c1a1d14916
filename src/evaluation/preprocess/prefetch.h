// Samples in chunks, prepared on other threads a few chunks ahead.
#pragma once

#include <chrono>
#include <deque>
#include <future>

#include "evaluation/preprocess/preparer.h"

namespace twinrun {

using Chunk = std::vector<size_t>;

std::vector<Chunk> in_chunks(const std::vector<size_t>& samples, size_t size);

// What may be done with arrays that are fed as they are stored.
struct ArrayFastPaths {
  bool join = false;    // Neighbouring chunks come as one, while they are used up fast.
  size_t map_unit = 0;  // If not zero, a multiple of so many samples is left in its file, for the workers to read.
};

class Prefetch {
 public:
  // The preparer must outlive it.
  Prefetch(const Preparer& preparer, std::vector<Chunk> chunks, ArrayFastPaths fast_paths = {});

  // The next chunk; its errors are thrown here, in order.
  std::vector<Prepared> next();

 private:
  void fill();
  void adjust_joining(size_t samples, size_t bytes);

  std::optional<SerialOpenCv> serial_;
  const Preparer& preparer_;
  std::vector<Chunk> chunks_;
  size_t started_ = 0;
  size_t depth_ = 1;
  ArrayFastPaths fast_paths_;
  size_t most_joined_ = 0;  // In samples.
  size_t last_samples_ = 0;
  std::chrono::steady_clock::time_point last_time_;
  std::deque<std::future<std::vector<Prepared>>> ahead_;
};

}  // namespace twinrun
