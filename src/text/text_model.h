// A loaded model that answers the samples of a TextTask.
#pragma once

#include "execution/runner.h"
#include "text/text_task.h"

namespace twinrun {

// What a model makes of a sample, or of one window of a long text.
struct Answer {
  Tensor values;  // float32: the logits as [tokens, vocabulary], the class scores, or the embedding.
  std::string transcript;
};

class TextModel {
 public:
  virtual ~TextModel() = default;
  virtual Answer answer(const Piece& piece) = 0;
  // The inputs with which the runner that this model was made from takes the piece, in a single pass.
  virtual Tensors feed(const Piece& piece) = 0;
};

// The side as a Runner must load it for the task.
ModelOnBackend for_task(const ModelOnBackend& side, const TextTask& task);

// The task must outlive the model.
std::unique_ptr<TextModel> make_text_model(const TextTask& task, std::shared_ptr<Runner> runner);

}  // namespace twinrun
