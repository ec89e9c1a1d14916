// The word error rate's numerator and denominator.
#pragma once

#include <string>
#include <vector>

namespace twinrun {

std::vector<std::string> words_in(const std::string& text);

// The fewest substitutions, deletions and insertions that turn one list of words into the other.
size_t word_errors(const std::vector<std::string>& reference, const std::vector<std::string>& heard);

}  // namespace twinrun
