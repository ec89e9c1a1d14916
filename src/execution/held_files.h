// What a model holds inside it, as a GGUF file or a server does, and a folder from transformers has beside its weights.
#pragma once

#include "runtime/process.h"
#include "twinrun/backend.h"

namespace twinrun {

struct ModelOnBackend;

// The back end's description of such a model. It is made without loading the weights, and a damaged file fails here.
class HeldFiles {
 public:
  explicit HeldFiles(const ModelOnBackend& side);

  // It has config.json and the like, in transformers' words. Its tokenizer's files only stand for the back end's own.
  const fs::path& folder() const { return scratch_.path(); }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::string& output() const { return output_; }
  bool holds_state() const { return holds_state_; }

 private:
  Scratch scratch_;
  std::vector<Port> inputs_;
  std::string output_;
  bool holds_state_ = false;
};

// A session that answers for the tokenizer and the template of such a model.
std::unique_ptr<Session> load_held_files(const ModelOnBackend& side);

}  // namespace twinrun
