// Tables in JSON, for headed_table.h.
#pragma once

#include "formats/headed_table.h"

namespace twinrun {

// Reads JSON Lines or a list of records, and in a .json file also the layouts of pandas' to_json and to_dict.
// `headings` tell its columns from its rows. A record that is a string is a row of the column "text".
HeadedTable read_json_table(const std::string& text, const fs::path& path, const std::vector<std::string>& headings);

}  // namespace twinrun
