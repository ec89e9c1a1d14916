// Scores and gates, as several jobs show them.
#pragma once

#include "core/json.h"
#include "twinrun/score_result.h"

namespace twinrun {

Json json_of(const ScoreResult& result);
Json json_of(const std::vector<Gate>& gates);
// To the first section and the cases. A gate that does not hold is inconclusive if the document is.
void add_gates_and_notes(Document& document, const std::string& group, const std::vector<Gate>& gates,
                         const std::vector<std::string>& notes);
// Back ends that gave no answer, beside others that did.
void add_failures(Document& document, Json& fields, const std::string& group, const std::vector<Failure>& failures);
// All but the job's name, the title and the JSON.
Document score_document(const ScoreResult& result);

}  // namespace twinrun
