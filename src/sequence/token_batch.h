// The tokens of some prompts so far, laid out as the inputs that decoders usually take.
#pragma once

#include "sequence/prompts.h"

namespace twinrun {

// Whether TokenBatch or an encoder makes an input of this name.
bool is_token_input(const std::string& name);

// A decoder's prompts are padded on the left, so that all rows end together, unless its runtime pads on the right. An
// encoder's are padded on the right.
class TokenBatch {
 public:
  TokenBatch() = default;
  // Every row gets `extra_padding` beyond what the longest one needs.
  TokenBatch(const std::vector<Prompt>& prompts, int64_t pad_token, size_t extra_padding = 0, bool pads_right = false);

  // Adds one token to each row.
  void append(const std::vector<int64_t>& tokens);
  // The first tokens of each row.
  TokenBatch prefix(size_t length) const;
  size_t rows() const { return tokens_.size(); }
  size_t length() const { return tokens_.front().size(); }
  // Of each row, the place of the last token that is no padding.
  std::vector<int64_t> last_positions() const;

  const Tensors& encoder_inputs() const { return source_; }
  // Prompts with pictures run alone.
  const Tensors& pictures() const { return pictures_; }
  // Every usual input, for a pass that reads the tokens from `first` on and has the earlier ones in its cache.
  Tensors decoder_inputs(size_t first) const;

 private:
  std::vector<std::vector<int64_t>> tokens_;
  std::vector<std::vector<bool>> is_real_;
  Tensors source_;
  Tensors pictures_;
  std::vector<int64_t> types_;
};

}  // namespace twinrun
