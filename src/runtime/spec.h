// Builds and labels back-end specs as text. parse_backend itself is declared in twinrun/backend.h.
#pragma once

#include "twinrun/backend.h"

namespace twinrun {

// Splits as a POSIX shell splits words: quotes and backslashes count, and nothing is expanded.
std::vector<std::string> split_words(std::string_view command);

using Placeholders = std::vector<std::pair<std::string_view, std::string>>;

// Replaces the placeholders in one pass, so that a path which itself holds "{inputs}" stays as it is.
std::string fill_in(std::string_view word, const Placeholders& placeholders);

// The same spec, with one more option at the end.
std::string with_option(const std::string& text, const Option& added);

// What results and failures call a back end. `text` is the spec as the user gave it.
std::string label_of(const BackendSpec& spec, const std::string& text);

// The spec as a user would type it to run another model the same way: with the overrides, and without model=.
std::string spec_for_other_model(const BackendSpec& spec, const std::vector<Option>& overrides);

// Whether the text is the spec of an object that the calling Python program serves, rather than a file's name.
bool is_live_object(std::string_view text);

}  // namespace twinrun
