// A detector such as YOLO puts scores and pixel coordinates into one tensor. One quantization step of that tensor can
// be larger than every score, so the scores are lost while the error of the whole tensor stays small.
#pragma once

#include "verdict/judge.h"

namespace twinrun {

// Gathers the error of one output, over all samples, in those of its channels that look like scores.
class ScoreChannels {
 public:
  // Does nothing unless the rule is below fp32, and the output has values as large as coordinates.
  void add(const Tensor& reference, const Tensor& test, const Judgement& judgement, const MatchRule& rule);
  // Describes the error if it makes the scores useless, and returns nothing otherwise.
  std::optional<std::string> damage() const;

 private:
  Statistics total_;
};

}  // namespace twinrun
