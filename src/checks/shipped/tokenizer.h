// Compares two tokenizers by what they do to texts, and two chat templates by what they make of chats.
#pragma once

#include "checks/shipped/finding.h"

namespace twinrun {

ShippedFinding compare_tokenizers(ShippedPair& pair, const std::vector<std::string>& prompts, bool decode);

}  // namespace twinrun
