// Unpacks tar and zip archives with libarchive.
#pragma once

#include "core/file.h"

namespace twinrun::store {

// The extension of an archive's name, such as ".tar.gz" or ".zip". Empty for any other name.
std::string archive_extension(const std::string& name);

// Creates only plain files and folders, all inside `folder`, and throws if they are too large or too many. `shown`
// names the archive in errors.
void unpack(const fs::path& archive, const fs::path& folder, const std::string& shown);

}  // namespace twinrun::store
