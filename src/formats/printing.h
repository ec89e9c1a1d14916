// Works out how exactly a program has printed its numbers.
#pragma once

#include <string_view>

#include "core/box.h"

namespace twinrun {

// Takes in the text of one more finite number.
void note_printing(PrintedPrecision& printing, std::string_view number);

// What the last printed digit of this value is worth. Zero if the value did not come from text.
double printed_step(const PrintedPrecision& printing, double value);

}  // namespace twinrun
