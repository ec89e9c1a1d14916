// Provides a dataset's samples as model inputs, for bench and quantize, which run the model themselves.
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

// The inputs of one run, and the indices of the samples in it.
struct Feed {
  std::vector<size_t> samples;
  Tensors inputs;
};

// A Feeder turns samples into the inputs of one model.
class Feeder {
 public:
  virtual ~Feeder() = default;

  // Calls `take` with one sample at a time, or with whole batches if the model's batch size is fixed. Bad samples that
  // are skipped are left out.
  virtual void for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const = 0;
  // The first inputs of the dataset, in the configuration's batch size if it has one. Throws if there are none.
  virtual std::vector<Tensors> first(size_t most) const = 0;
  // For how many samples the model's outputs may be kept in memory.
  virtual size_t most_held_samples() const { return 128; }
};

// Preprocesses and batches pictures, videos, clouds and arrays. The plan and the preparer must outlive it.
class PreparedFeeder : public Feeder {
 public:
  // `ports` are absent if the model declares none.
  PreparedFeeder(const Plan& plan, const Preparer& preparer, const std::optional<std::vector<Port>>& ports,
                 const std::string& model);

  void for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const override;
  std::vector<Tensors> first(size_t most) const override;

 private:
  void feed(std::span<const Prepared> chunk, const std::function<void(const Feed&)>& take) const;

  const Plan& plan_;
  const Preparer& preparer_;
  Batcher batcher_;
};

}  // namespace twinrun
