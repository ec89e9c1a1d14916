#pragma once

#include "twinrun/result.h"

namespace twinrun {

// The job's own fields, as one JSON object.
std::string compare_fields(const CompareResult& result);

}  // namespace twinrun
