// Turns a model's source into a local file. A source is a path, a URL, a file on Hugging Face, or a Git LFS pointer.
#pragma once

#include "store/download.h"

namespace twinrun::store {

// The files that a model needs beside it, by their paths from its folder.
using Companions = std::function<std::vector<std::string>(const fs::path& model)>;

// For an archive, returns the folder that it was unpacked into. A local path that needs no fetching is returned as it
// is, even if there is no such file. "#sha256=HEX" at the end of a source says what its content must be.
Stored fetch(const std::string& source, const Network& network, const Companions& companions);

// The source's file name, without folders, revision, query and hash.
std::string file_name_of(const std::string& source);

}  // namespace twinrun::store
