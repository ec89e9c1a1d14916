// Prepares samples on other threads while the models run.
#pragma once

#include <chrono>
#include <deque>
#include <future>

#include "evaluation/preprocess/preparer.h"

namespace twinrun {

// The indices of samples that are prepared and run together.
using Chunk = std::vector<size_t>;

std::vector<Chunk> in_chunks(const std::vector<size_t>& samples, size_t size);

// Optimisations for arrays that are fed exactly as they are stored.
struct ArrayFastPaths {
  bool join = false;  // Consecutive chunks are joined into one when the models consume them quickly.
  // If not zero, a chunk whose size is a multiple of this is not read here: the workers map it from its file.
  size_t map_unit = 0;
};

// A Prefetch hands out prepared chunks in order, and keeps a few more in preparation.
class Prefetch {
 public:
  // The preparer must outlive this object.
  Prefetch(const Preparer& preparer, std::vector<Chunk> chunks, ArrayFastPaths fast_paths = {});

  // Returns the next chunk, or throws the error that preparing it raised.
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
