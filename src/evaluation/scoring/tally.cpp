#include "evaluation/scoring/tally.h"

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {

std::string excerpt_of(const std::string& text) {
  constexpr size_t most_bytes = 80;
  return fmt::format("\"{}\"", first_line(text, most_bytes));
}

}  // namespace twinrun
