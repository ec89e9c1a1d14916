// One back end's predictions for prepared samples.
#pragma once

#include "evaluation/preprocess/batcher.h"
#include "execution/runner.h"

namespace twinrun {

struct Prediction {
  Tensor tensor;  // decode.h and text_answers.h list its type and shape for each task.
  SampleWarnings warnings;
};

// Whether a tensor of this type and shape could be a prediction for the task.
bool is_prediction(Task task, DType dtype, const Shape& shape);

// A Predictor batches prepared samples, runs them on one back end, and decodes the outputs.
class Predictor {
 public:
  // If the model declares no inputs, it is given those of `sibling`, another back end's model, with a dynamic batch
  // axis. `sibling` and `decode` may be null.
  Predictor(const Plan& plan, std::shared_ptr<Runner> runner, const Runner* sibling,
            std::shared_ptr<const PythonFunction> decode);

  // Returns one prediction for each sample, which is empty for a skipped one. `on_batch` is called with the index of
  // each batch's first sample and with the batch's inputs.
  std::vector<Prediction> predict(std::span<const Prepared> chunk,
                                  const std::function<void(size_t, const Tensors&)>& on_batch = {});

  const Runner& runner() const { return *runner_; }
  const Batcher& batcher() const { return batcher_; }

 private:
  Tensors outputs_of(const Batch& batch, const Batch::Part& part, const Tensors& outputs) const;
  // Whether the output holds one row of class scores for each sample, so that it needs no decoding.
  bool are_plain_scores(const Batch& batch, const Tensors& outputs) const;
  Tensor decode(std::vector<Tensors> runs, const Prepared& sample, SampleWarnings& warnings) const;

  const Plan& plan_;
  std::shared_ptr<Runner> runner_;
  Batcher batcher_;
  std::shared_ptr<const PythonFunction> decode_;
};

// The number of samples in a chunk, chosen so that it fills the batches of all predictors where it can. A batch never
// spans two chunks, so a chunk's predictions do not depend on other chunks.
size_t chunk_size(const Dataset& dataset, const std::vector<Predictor>& predictors);

}  // namespace twinrun
