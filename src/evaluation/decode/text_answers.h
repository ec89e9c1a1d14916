// The prediction for a text or a recording, which is one tensor as for any other sample:
//   language_model       float64 [7]: the fields of TokenSums
//   text_classification  float32 [classes]
//   embedding            float32 [size]
//   speech               uint8 [bytes]: the fields of Hearing in UTF-8, a line each
#pragma once

#include <cmath>

#include "twinrun/tensor.h"

namespace twinrun {

// Sums over the predicted tokens of one text. The logits themselves would take gigabytes.
struct TokenSums {
  double tokens = 0;
  double surprise = 0;    // The negative log-probabilities of the true tokens.
  double divergence = 0;  // KL(first back end, this one).
  double agreed = 0;      // How often its top token is the first back end's.
  double vocabulary = 0;
  double lowest_top = INFINITY;  // With the next, it shows whether the top token ever changes.
  double highest_top = -1;
};
inline constexpr int64_t token_sums_size = sizeof(TokenSums) / sizeof(double);

Tensor to_prediction(const TokenSums& sums);
TokenSums token_sums_of(const Tensor& prediction);

struct Hearing {
  std::string spoken;  // The label's words as they are compared: in lower case and without punctuation.
  std::string heard;   // The transcript's words, in the same form.
  std::string transcript;
};

Tensor to_prediction(const Hearing& hearing);
Hearing hearing_of(const Tensor& prediction);

}  // namespace twinrun
