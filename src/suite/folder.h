// Finds test cases in folders that follow ONNX's test layout: model.onnx beside test_data_set_N folders.
#pragma once

#include <vector>

#include "core/file.h"

namespace twinrun {

// The name and the source (a model or an archive) of each case in a folder, at any depth. If the folder itself is a
// case, that case's name is empty.
std::vector<std::pair<std::string, std::string>> cases_in(const fs::path& folder);

// A case's default name: that of its folder, or that of its file without the extension.
std::string case_name_of(const std::string& source);

// The test_data_set folders that belong to a model, in order. They belong to model.onnx, or else to the only ONNX model
// beside them. Throws if there are several models and none has that name.
std::vector<fs::path> data_sets_of(const fs::path& model);

}  // namespace twinrun
