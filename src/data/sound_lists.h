// Lists recordings with their transcripts, as the usual collections of speech come.
#pragma once

#include "data/text_samples.h"

namespace twinrun {

// The headings of a column of recordings.
const std::vector<std::string>& sound_headings();

// Whether the folder holds sound, at any depth, and not pictures or videos.
bool is_sound_folder(const fs::path& folder);
// Whether the rows of that file name recordings. `table` is absent if it has no header.
bool lists_sounds(const fs::path& file, const std::optional<HeadedTable>& table);

// The data is a recording, a folder of them, or a list of them.
TextSamples read_sounds(const TextSource& source);

}  // namespace twinrun
