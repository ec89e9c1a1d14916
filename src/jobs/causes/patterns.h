#pragma once

#include "jobs/causes/fit.h"

namespace twinrun {

// Where in an output the error sits, if that is telling. A pattern is a hint, not a cause.
std::vector<Pattern> find_patterns(const std::string& output, const Observation& observed, const Rule& rule);
std::vector<Pattern> find_patterns(const std::vector<Evidence>& evidence, const Rule& rule);

}  // namespace twinrun
