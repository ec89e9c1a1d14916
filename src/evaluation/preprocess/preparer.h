// Reads and preprocesses a sample, once for all back ends.
#pragma once

#include "core/shared_memory.h"
#include "data/pillars.h"
#include "evaluation/dataset/plan.h"
#include "evaluation/preprocess/python_function.h"
#include "evaluation/preprocess/steps.h"

namespace twinrun {

// At most so much of an array goes to a worker at once, unless one batch is more.
inline constexpr size_t most_request_bytes = 16 << 20;

struct Prepared {
  size_t index = 0;
  std::string problem;  // Why it could not be read, if bad samples are skipped.
  // The first axis counts the sample's units: its crops, times its frames or its clips.
  Tensors views;
  // In place of `units`, where arrays are fed as they are stored: those of the whole chunk, with a row for each sample.
  std::shared_ptr<const Tensors> block;
  bool of_pixels = false;      // One float32 tensor with the channels first, which a back end may want otherwise.
  size_t frames_per_pass = 1;  // So many frames in a row are one pass through the video.
  Placement placement;
  std::optional<Tensor> cloud;
  std::vector<Pillar> pillars;

  size_t view_count() const;
};

class Preparer {
 public:
  Preparer(const Plan& plan, const Settings& settings);

  // From any thread.
  Prepared prepare(size_t index) const;
  // A chunk, which must stay whole and in order. With `may_map`, no one but a worker may read its block.
  std::vector<Prepared> prepare(std::span<const size_t> indices, bool may_map) const;
  // Whether the samples are rows of arrays, with nothing done to them.
  bool feeds_as_stored() const;
  // Whether these samples are one stretch of a file, which need not be read.
  bool can_map(std::span<const size_t> indices) const;

 private:
  // The frames that the model sees, each once, and the order that it sees them in.
  struct DecodedFrames {
    std::vector<Tensor> frames;
    std::vector<size_t> order;
  };

  // These throw if the sample is bad.
  DecodedFrames read_pictures(size_t index) const;
  DecodedFrames read_video(const fs::path& path) const;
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
