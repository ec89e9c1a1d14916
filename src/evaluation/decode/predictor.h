// One back end's predictions for prepared samples.
#pragma once

#include "evaluation/preprocess/batcher.h"
#include "execution/runner.h"

namespace twinrun {

struct Prediction {
  Tensor tensor;  // decode.h has its forms.
  SampleWarnings warnings;
};

// Whether such a tensor could be one.
bool is_prediction(Task task, DType dtype, const Shape& shape);

class Predictor {
 public:
  // A model that declares no inputs gets those of `sibling`, another back end's model, with a free batch axis.
  Predictor(const Plan& plan, std::shared_ptr<Runner> runner, const Runner* sibling,
            std::shared_ptr<const PythonFunction> decode);

  // One for each sample; that of a skipped one is empty. `watch` sees each run's first sample and inputs.
  std::vector<Prediction> predict(std::span<const Prepared> chunk,
                                  const std::function<void(size_t, const Tensors&)>& on_batch = {});

  const Runner& runner() const { return *runner_; }
  const Batcher& batcher() const { return batcher_; }

 private:
  Tensors outputs_of(const Batch& batch, const Batch::Part& part, const Tensors& outputs) const;
  // Whether each row of the output is a prediction as it stands, for samples of one row.
  bool are_plain_scores(const Batch& batch, const Tensors& outputs) const;
  Tensor decode(std::vector<Tensors> runs, const Prepared& sample, SampleWarnings& warnings) const;

  const Plan& plan_;
  std::shared_ptr<Runner> runner_;
  Batcher batcher_;
  std::shared_ptr<const PythonFunction> decode_;
};

// So many samples fill the batches of all the predictors. Batches never span chunks, so a chunk's result is its own.
size_t chunk_size(const Dataset& dataset, const std::vector<Predictor>& predictors);

}  // namespace twinrun
