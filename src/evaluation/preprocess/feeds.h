// Provides a dataset's samples as model inputs, for bench and quantize, which run the model themselves.
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

// The inputs of one run, and the indices of the samples in it.
struct Feed {
  std::vector<size_t> samples;
  Tensors inputs;
};

// A Feeder preprocesses and batches samples for one model. The plan and the preparer must outlive it.
class Feeder {
 public:
  // `ports` are absent if the model declares none.
  Feeder(const Plan& plan, const Preparer& preparer, const std::optional<std::vector<Port>>& ports,
         const std::string& model);

  // Calls `take` with one sample at a time, or with whole batches if the model's batch size is fixed. Bad samples that
  // are skipped are left out.
  void for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const;
  // The first inputs of the dataset, in the configuration's batch size if it has one. Throws if there are none.
  std::vector<Tensors> first(size_t most) const;

 private:
  void feed(std::span<const Prepared> chunk, const std::function<void(const Feed&)>& take) const;

  const Plan& plan_;
  const Preparer& preparer_;
  Batcher batcher_;
};

}  // namespace twinrun
