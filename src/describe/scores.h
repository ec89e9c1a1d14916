// Describes scores, gates and failed back ends, which several jobs have in common.
#pragma once

#include "core/json.h"
#include "twinrun/score_result.h"

namespace twinrun {

Json json_of(const ScoreResult& result);
Json json_of(const std::vector<Gate>& gates);
// Adds the gates and notes to the first section, and a test case for each gate. A missed gate counts as inconclusive if
// the document's verdict is inconclusive.
void add_gates_and_notes(Document& document, const std::string& group, const std::vector<Gate>& gates,
                         const std::vector<std::string>& notes);
// Adds a section, a test case and a JSON entry for each back end that failed while others gave results.
void add_failures(Document& document, Json& fields, const std::string& group, const std::vector<Failure>& failures);
// The part that score and eval share. The caller fills in the job's name, the title and the JSON fields.
Document score_document(const ScoreResult& result);

}  // namespace twinrun
