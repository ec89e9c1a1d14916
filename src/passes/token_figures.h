// What the test side's logits mean for the text: divergence, agreement and perplexity.
#pragma once

#include "twinrun/result.h"

namespace twinrun {

class TokenFigures {
 public:
  // The logits of one step, counted from 0. `passed` says that rounding explains their difference.
  void add(const std::string& prompt, size_t step, const Tensor& reference, const Tensor& test, bool passed);
  void report_to(Sequence& sequence) const;

 private:
  std::vector<double> divergences_;
  size_t agreements_ = 0;
  Perplexities log_likelihoods_;
  std::optional<OtherToken> first_other_;
};

}  // namespace twinrun
