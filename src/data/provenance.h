// What a result records about how it was made.
#pragma once

#include "core/file.h"
#include "twinrun/jobs.h"

namespace twinrun {

// A Provenance with twinrun's version, the time, the system and the CPU filled in.
Provenance this_machine();

// Hashes each file once, in order. Paths that are not regular files are left out.
std::vector<FileHash> hash_files(const std::vector<fs::path>& files);

void note_criteria(Provenance& provenance, const Criteria& criteria);

}  // namespace twinrun
