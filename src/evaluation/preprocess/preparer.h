// Reads and preprocesses a sample, once for all back ends.
#pragma once

#include "core/shared_memory.h"
#include "data/pillars.h"
#include "evaluation/dataset/plan.h"
#include "evaluation/preprocess/frames.h"
#include "evaluation/preprocess/python_function.h"
#include "evaluation/preprocess/transforms.h"

namespace twinrun {

// At most this many bytes of an array go to a worker in one request, unless a single batch is larger.
inline constexpr size_t most_request_bytes = 16 << 20;

// A sample that has been read and preprocessed, but not yet fitted to a particular model.
struct Prepared {
  size_t index = 0;
  std::string problem;  // Why it could not be read, if bad samples are skipped.
  // The first axis counts the sample's views, of which there is one for each crop of each frame or clip.
  Tensors views;
  // Replaces `views` for arrays that are fed as they are stored. It holds the whole chunk, with one row for each
  // sample.
  std::shared_ptr<const Tensors> block;
  // `views` is one float32 tensor with the channels first, which the Batcher may transpose.
  bool of_pixels = false;
  size_t frames_per_pass = 1;  // This many consecutive views make up one pass through the video.
  Placement placement;
  std::optional<Tensor> cloud;
  std::vector<Pillar> pillars;

  size_t view_count() const;
};

// A Preparer reads samples from the dataset, and applies the recipe's preprocessing to them.
class Preparer {
 public:
  Preparer(const Plan& plan, const Settings& settings);

  // May be called from any thread.
  Prepared prepare(size_t index) const;
  // Prepares a chunk. Its samples may share one block, so they must stay together and in order. With `may_map`, the
  // block may be a mapped file, which only a worker may read.
  std::vector<Prepared> prepare(std::span<const size_t> indices, bool may_map) const;
  // Whether the samples are rows of arrays, with nothing done to them.
  bool feeds_as_stored() const;
  // Whether these samples are consecutive rows of one file, so that they can be mapped instead of read.
  bool can_map(std::span<const size_t> indices) const;

 private:
  // These throw if the sample is bad.
  DecodedFrames read_pictures(size_t index) const;
  void read_by_function(Prepared& sample) const;
  void read_points(Prepared& sample) const;
  std::shared_ptr<const Tensors> read_block(std::span<const size_t> indices, bool may_map) const;

  void add_pixels(Prepared& sample, const DecodedFrames& decoded) const;

  const Plan& plan_;
  const Recipe& recipe_;
  std::optional<PythonFunction> function_;
  std::shared_ptr<Backend> video_;
  BlockPool blocks_;
};

// What a Python function is told about a sample.
std::map<std::string, std::string> sample_metadata(const Plan& plan, const Prepared& sample);

}  // namespace twinrun
