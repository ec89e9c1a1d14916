// What a result records about how it was made.
#pragma once

#include "core/file.h"
#include "twinrun/jobs.h"

namespace twinrun {

// The version, the time, the system and the CPU.
Provenance this_machine();

// Each file once, in order.
std::vector<FileHash> hash_files(const std::vector<fs::path>& files);

void note_criteria(Provenance& provenance, const Criteria& criteria);

}  // namespace twinrun
