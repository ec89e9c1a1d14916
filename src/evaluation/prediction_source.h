// What a pass gets its predictions from: pictures and arrays have one kind, text and sound another.
#pragma once

#include "evaluation/decode/predictor.h"
#include "evaluation/input_dump.h"
#include "evaluation/preprocess/prefetch.h"

namespace twinrun {

struct PredictedSample {
  size_t index = 0;
  std::string problem;                  // Why it is left out. It then has no predictions.
  std::vector<Prediction> predictions;  // One for each back end, empty for those that have dropped out.
};

// The back ends of a pass. One that fails drops out, and the others go on.
class Roster {
 public:
  virtual ~Roster() = default;
  virtual bool is_active(size_t backend) const = 0;
  // Throws if the pass cannot go on without it.
  virtual void drop(size_t backend, const Error& error) = 0;
};

// A PredictionSource prepares the samples of a dataset, and runs them on all back ends.
class PredictionSource {
 public:
  virtual ~PredictionSource() = default;

  virtual std::vector<const Runner*> runners() const = 0;
  // So many samples go through the models together. Their predictions do not depend on those of other chunks.
  virtual size_t chunk_size() const = 0;
  // Names the chunks that next() will give. `dump` may be null.
  virtual void start(std::vector<Chunk> chunks, InputDump* dump) = 0;
  // The samples of one or more whole chunks, in their order.
  virtual std::vector<PredictedSample> next(Roster& roster) = 0;
};

// Loads the sides in parallel. A failure of the first is thrown, and that of a later one
// is added to `failures`. `use` is called with each side's index and runner, on the thread that loaded it.
void load_each(const std::vector<ModelOnBackend>& sides, std::vector<Failure>& failures,
               const std::function<void(size_t, std::shared_ptr<Runner>)>& use);

// An input error affects all back ends, and the first back end is the one that the others are compared with, so both
// kinds of failure end the run.
void keep_or_throw(const Error& error, size_t backend, const std::string& label, std::vector<Failure>& failures);

}  // namespace twinrun
