// Shows which check has given a comparison its verdict, and what the checks without outputs have measured.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

// Whether the comparison is no match for another reason than the outputs that it lists.
bool is_decided_beyond_outputs(const Comparison& comparison);

// All checks, worst first, and then the layers that are at fault. None for a lone check.
std::vector<Table> overview_tables(const Comparison& comparison);

// The check's readings against their limits. Nothing if it has none.
std::optional<Figure> reading_figure(const Check& check);

}  // namespace twinrun
