// The files that ship beside a model's weights, and say how text, sound and pictures become its inputs and its answers.
#pragma once

#include "core/file.h"

namespace twinrun {

enum class ShippedPart { tokenizer, chat_template, stop_tokens, pooling, processor, labels, config };

// The folder from which the model takes that part, if it brings one.
std::optional<fs::path> folder_of(ShippedPart part, const fs::path& model);
// The files in such a folder that the part is read from, by their paths within it.
std::vector<fs::path> files_of(ShippedPart part, const fs::path& folder);
// Whether two such folders hold the same bytes for the part.
bool have_same_files(ShippedPart part, const fs::path& a, const fs::path& b);
// Those of all parts.
std::vector<fs::path> shipped_files(const fs::path& model);

}  // namespace twinrun
