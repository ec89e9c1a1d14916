// Splits eval into shards, which save their predictions without scoring them. Merging scores all predictions in order,
// and so gives the same result as a single run.
#pragma once

#include "core/json.h"
#include "evaluation/scoring/accumulators.h"

namespace twinrun {

// A ShardWriter collects one shard's predictions as JSON.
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

// Merges the saved results of all shards of one run. The labels are read again, from the paths that the shards used.
EvalResult merge_eval(const std::vector<Json>& shards);

}  // namespace twinrun
