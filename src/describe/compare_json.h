// Writes the result of compare, locate or diff as JSON.
#pragma once

#include "twinrun/result.h"

namespace twinrun {

// One JSON object, without the fields that all jobs share.
std::string compare_fields(const CompareResult& result);

}  // namespace twinrun
