// Resolves Git LFS pointers, which a clone holds in place of large files that were not pulled.
#pragma once

#include "store/download.h"

namespace twinrun::store {

// The file that a pointer stands for, or nullopt if `file` is not a pointer.
std::optional<Remote> resolve_lfs_pointer(const fs::path& file, const Network& network);

bool is_in_clone(const fs::path& file);

}  // namespace twinrun::store
