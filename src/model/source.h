// From the source of a model (a path, a URL, hf:// or an archive) to its files on this machine. See docs/models.md.
#pragma once

#include "model/format.h"
#include "store/cache.h"
#include "twinrun/jobs.h"

namespace twinrun {

// Gives the model with its companion files beside it. For an archive, gives the folder that it was unpacked into.
store::Stored fetch_source(const std::string& source, const Settings& settings);

// Whether a file in a folder or an archive counts as an ONNX model.
bool is_onnx_file(const fs::path& path);

// The ONNX model in a folder, at any depth. Throws unless there is exactly one. `source` names the folder in errors.
fs::path model_in(const fs::path& folder, const std::string& source);

// Like fetch_source, but for an archive it gives the model inside. Of a whole repository it fetches one of the
// `wanted` formats, and gives the folder.
store::Stored fetch_model(const std::string& source, const Settings& settings,
                          const std::vector<FormatKind>& wanted = {FormatKind::onnx});

}  // namespace twinrun
