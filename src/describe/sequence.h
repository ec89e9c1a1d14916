// Describes the part of a comparison that is about its steps.
#pragma once

#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

Json json_of(const Sequence& sequence);
std::vector<Fact> sequence_facts(const Sequence& sequence);
Table texts_table(const GeneratedTexts& texts);
Figure error_by_step(const Sequence& sequence, std::vector<Zone> zones);

// A decoder returns dozens of cached tensors. This keeps the worst of them, under a name that counts them all.
std::vector<OutputResult> with_one_row_for_the_cache(std::vector<OutputResult> outputs);

}  // namespace twinrun
