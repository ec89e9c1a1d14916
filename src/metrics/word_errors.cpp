#include "metrics/word_errors.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/text.h"

namespace twinrun {

std::vector<std::string> words_in(const std::string& text) {
  std::vector<std::string> words = split(text, " \t\r\n");
  std::erase(words, "");
  return words;
}

size_t word_errors(const std::vector<std::string>& reference, const std::vector<std::string>& heard) {
  std::vector<size_t> costs(heard.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const std::string& word : reference) {
    size_t diagonal = costs[0]++;
    for (size_t i = 0; i < heard.size(); ++i) {
      const size_t least = std::min({diagonal + (word == heard[i] ? 0 : 1), costs[i] + 1, costs[i + 1] + 1});
      diagonal = std::exchange(costs[i + 1], least);
    }
  }
  return costs.back();
}

}  // namespace twinrun
