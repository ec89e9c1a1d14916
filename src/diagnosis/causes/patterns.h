// Where in an output the error sits, such as at the borders or in one channel. A pattern is a hint, not a cause.
#pragma once

#include "diagnosis/causes/fit.h"

namespace twinrun {

// The patterns of one output on one sample, each as a clause. Only a picture or a feature map has borders.
std::vector<std::string> describe_patterns(const Observation& observed, const MatchRule& rule, bool is_picture);

// For each failed output, the patterns that it shows on every sample on which it failed.
std::vector<Pattern> find_patterns(const std::vector<FailedSample>& failures, const MatchRule& rule,
                                   const std::function<bool(const std::string&)>& is_picture);

}  // namespace twinrun
