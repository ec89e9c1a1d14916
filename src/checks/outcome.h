// How a check ends.
#pragma once

#include <variant>

#include "twinrun/result.h"

namespace twinrun {

// The check ran, and found nothing wrong in what it covered.
struct Passed {
  Check check;
  bool is_listed =
      true;  // One that had nothing to look at, or that the user did not ask for, is left out of the result.
};

struct Failed {
  Check check;
  bool is_listed = true;  // One that only repeats another's finding is left out of the result.
};

// The check gave no answer.
struct Unanswered {
  std::string reason;
  std::string advice;
  std::optional<Check> seen;  // What it measured all the same.
  bool broke = false;         // It threw, or its worker died. No other check can stand in for it then.
  bool is_waived = false;
};

using CheckOutcome = std::variant<Unanswered, Passed, Failed>;

}  // namespace twinrun
