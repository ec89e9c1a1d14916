// Reads picture files as model inputs.
#pragma once

#include "core/file.h"
#include "twinrun/inputs.h"
#include "twinrun/port.h"

namespace twinrun {

const std::vector<std::string>& picture_extensions();
bool is_picture(const fs::path& path);
// Decodes, resizes (bilinear, as OpenCV does) and normalises. What the options leave open is taken from the port.
Tensor read_picture(const fs::path& path, const PictureOptions& options, const Port& port);

}  // namespace twinrun
