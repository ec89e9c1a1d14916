// Compares the chats that two templates write.
#pragma once

#include "checks/shipped/finding.h"

namespace twinrun {

// `prompts` are the user's own chats.
ShippedFinding compare_chat_templates(ShippedPair& pair, const std::vector<Json>& prompts);

}  // namespace twinrun
