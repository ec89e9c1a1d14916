// A dataset of texts or recordings, made ready for some models by their own tokenizer.
#pragma once

#include "evaluation/dataset/plan.h"
#include "sequence/model_config.h"
#include "sequence/text_codec.h"
#include "text/embedding_head.h"

namespace twinrun {

// What one run takes of a sample. Only a language model takes a sample in more than one.
struct Piece {
  Tensors inputs;                    // As the tokenizer or the feature extractor gives them.
  std::vector<int64_t> tokens;       // For a language model, in place of those.
  std::vector<int64_t> next_tokens;  // The token that follows each of them.
};

struct EncodedItem {
  std::vector<Piece> pieces;
  std::string warning;  // Set if the text is too long for one run.
  std::string problem;  // Why the sample is left out. It then has no pieces.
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
  // Here and below, `model` is one of the sides. Where it brings no files of its own, it has the first side's.
  const EmbeddingHead& head(const fs::path& model) const;
  // The files that the answers depend on, besides the models' own.
  std::vector<fs::path> files() const;
  // The text of a file that lies beside one of the models, or in the tokenizer's folder.
  std::optional<std::string> text_beside(const std::string& name) const;
  TextCodec& codec(const fs::path& model = {}) const;

  EncodedItem encode(size_t index, const fs::path& model = {}) const;
  // Whether that model may get other inputs than the first.
  bool has_own_files(const fs::path& model) const { return own_codecs_.contains(model) || own_heads_.contains(model); }

 private:
  void settle_length(const std::vector<ModelOnBackend>& sides);
  std::optional<fs::path> folder_beside(const std::string& name) const;
  void check_keys() const;
  EncodedItem encode_text(const Item& item, const fs::path& model) const;
  void open_own_files(const ModelOnBackend& side, const Settings& settings);

  Plan plan_;
  std::vector<fs::path> places_;
  ModelConfig config_;
  std::optional<EmbeddingHead> head_;
  size_t most_tokens_ = SIZE_MAX;
  std::unique_ptr<TextCodec> codec_;
  std::map<fs::path, std::unique_ptr<TextCodec>> own_codecs_;
  std::map<fs::path, EmbeddingHead> own_heads_;
};

}  // namespace twinrun
