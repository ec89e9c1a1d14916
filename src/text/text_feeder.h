// Texts and recordings as the inputs of single runs, for calibration and timing.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "text/text_model.h"

namespace twinrun {

// The task must outlive it.
class TextFeeder : public Feeder {
 public:
  TextFeeder(const TextTask& task, const ModelOnBackend& side);

  // Of a long text, a language model gets only the start.
  void for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const override;
  std::vector<Tensors> first(size_t most) const override;
  size_t most_held_samples() const override;

 private:
  const TextTask& task_;
  fs::path model_file_;
  std::unique_ptr<TextModel> model_;
};

}  // namespace twinrun
