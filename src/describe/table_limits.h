// Limits on the length of tables. The JSON result always has every row.
#pragma once

#include <cstddef>

namespace twinrun {

inline constexpr size_t most_terminal_rows = 15;
inline constexpr size_t most_page_rows = 5000;

}  // namespace twinrun
