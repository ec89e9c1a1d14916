// Lists the samples of a dataset of texts or of recordings, with their labels or transcripts.
#pragma once

#include "evaluation/dataset/dataset.h"

namespace twinrun {

// Whether the task says so, or else the data is a file of texts, or recordings that no function of the user's reads.
bool has_text_or_sound(const Recipe& recipe);

// Unless the recipe names the task, that of texts is only provisional: the model decides it.
Dataset open_text_or_sound(const Recipe& recipe);

}  // namespace twinrun
