// A shard of eval saves its predictions, and scores none. Scoring them all in order gives what one run gives.
#pragma once

#include "core/json.h"
#include "evaluation/scoring/accumulators.h"

namespace twinrun {

class ShardWriter {
 public:
  void add(size_t index, const std::vector<Prediction>& predictions);
  void skip(size_t index, const std::string& problem);
  // Sets the result's shard. `chunk` is the number of samples that go through the models together.
  void finish(EvalResult& result, const Plan& plan, const EvalOptions& options,
              const std::vector<EvaluatedBackend>& backends, size_t chunk) const;

 private:
  std::string samples_;  // The items of a JSON list.
};

// The saved results of all shards of one run. The labels are read again, from where the shards read them.
EvalResult merge_eval(const std::vector<Json>& shards);

}  // namespace twinrun
