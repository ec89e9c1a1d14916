// Recognises URLs, and makes them safe to show.
#pragma once

#include <string>

namespace twinrun {

// Whether the text starts with https://, http:// or hf://.
bool is_url(std::string_view text);

// Removes the user, the password and the query from every URL in the text, because they may hold tokens.
std::string without_secrets(const std::string& text);

}  // namespace twinrun
