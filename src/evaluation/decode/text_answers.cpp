#include "evaluation/decode/text_answers.h"

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {

Tensor to_prediction(const TokenSums& sums) { return Tensor::copy_of(DType::float64, {token_sums_size}, &sums); }

TokenSums token_sums_of(const Tensor& prediction) {
  const auto values = prediction.values<double>();
  return {values[0], values[1], values[2], values[3], values[4], values[5], values[6]};
}

Tensor to_prediction(const Hearing& hearing) {
  const std::string text = join({hearing.spoken, hearing.heard, hearing.transcript}, "\n");
  return Tensor::copy_of(DType::uint8, {std::ssize(text)}, text.data());
}

Hearing hearing_of(const Tensor& prediction) {
  const auto bytes = prediction.values<char>();
  const std::vector<std::string> lines = split({bytes.begin(), bytes.end()}, "\n");
  if (lines.size() < 3) fail_input("a saved transcript is damaged. Delete the saved predictions, and run again");
  return {lines[0], lines[1], join({lines.begin() + 2, lines.end()}, "\n")};
}

}  // namespace twinrun
