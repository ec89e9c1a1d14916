// Converts a suite's result to JSON and back. The readers throw the JSON library's exceptions on a bad field.
#pragma once

#include "core/json.h"
#include "twinrun/suite_result.h"

namespace twinrun {

Json json_of(const SuiteCase& tested);
Json json_of(const SuiteResult& result);
SuiteCase case_from_json(const Json& json);
SuiteResult suite_from_json(const Json& json);

// One case's contribution to the suite's verdict. A failure that says nothing about the back end, such as a failed
// download, is an error and not a mismatch.
Verdict verdict_of(const SuiteCase& tested);

}  // namespace twinrun
