// A dataset's samples as a model's inputs, for jobs that run it in their own way.
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

struct Feed {
  std::vector<size_t> samples;
  Tensors inputs;
};

// It holds on to the plan and the preparer.
class Feeder {
 public:
  // `ports` are absent if the model declares none.
  Feeder(const Plan& plan, const Preparer& preparer, const std::optional<std::vector<Port>>& ports,
         const std::string& model);

  // One sample in each feed, unless the model's batch is fixed. Samples that are skipped as bad are in none.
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
