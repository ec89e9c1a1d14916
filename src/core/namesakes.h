// Names files for people, where several may have one name.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace twinrun {

// The file's name, with as many of its folders as it takes to tell it from the others. It may be among those.
std::string distinct_name(const std::filesystem::path& file, const std::vector<std::filesystem::path>& others);

}  // namespace twinrun
