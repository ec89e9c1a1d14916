// A suite's result as JSON, and back. The readers throw the JSON library's exceptions.
#pragma once

#include "core/json.h"
#include "twinrun/suite_result.h"

namespace twinrun {

Json json_of(const SuiteCase& tested);
Json json_of(const SuiteResult& result);
SuiteCase case_from_json(const Json& json);
SuiteResult suite_from_json(const Json& json);

// What one case does to the run. A failure that says nothing about the back end is no mismatch.
Verdict verdict_of(const SuiteCase& tested);

}  // namespace twinrun
