// A dataset of texts or recordings, made ready for some models by their own tokenizer.
#pragma once

#include "evaluation/dataset/plan.h"
#include "sequence/model_config.h"
#include "sequence/text_codec.h"
#include "text/tally.h"

namespace twinrun {

// What one run takes of a sample. Only a language model takes a sample in more than one.
struct Piece {
  Tensors inputs;                    // As the tokenizer or the feature extractor gives them.
  std::vector<int64_t> tokens;       // For a language model, in place of those.
  std::vector<int64_t> next_tokens;  // The token that follows each of them.
};

struct EncodedItem {
  std::vector<Piece> pieces;  // None if a language model has nothing to predict.
  bool is_too_long = false;
  std::string problem;  // Why the sample could not be read, if the plan skips such ones.
};

// The size of an input's axis, if the model fixes it.
std::optional<size_t> fixed_size(const std::vector<Port>& ports, const std::string& input, size_t axis);

// A TextTask settles what the models are for, reads the labels for that, and encodes the samples.
class TextTask {
 public:
  // Throws if the task cannot be told, or the tokenizer is missing.
  TextTask(Plan plan, const std::vector<ModelOnBackend>& sides, const Settings& settings);

  const Plan& plan() const { return plan_; }
  Task task() const { return plan_.dataset.task; }
  const ModelConfig& config() const { return config_; }
  Pooling pooling() const { return pooling_; }
  size_t most_tokens() const { return most_tokens_; }
  // The text of a file that lies beside one of the models, or in the tokenizer's folder.
  std::optional<std::string> text_beside(const std::string& name) const;
  TextCodec& codec() const { return *codec_; }

  EncodedItem encode(size_t index) const;
  std::unique_ptr<Tally> make_tally(double max_drop) const;

 private:
  void settle_length(const std::vector<ModelOnBackend>& sides);
  void settle_pooling();
  void check_keys() const;
  EncodedItem encode_text(const Item& item) const;

  Plan plan_;
  std::vector<fs::path> places_;
  ModelConfig config_;
  Pooling pooling_ = Pooling::mean;
  size_t most_tokens_ = SIZE_MAX;
  std::unique_ptr<TextCodec> codec_;
};

}  // namespace twinrun
