// Reads picture files as model inputs.
#pragma once

#include "core/file.h"
#include "formats/pixels.h"
#include "twinrun/inputs.h"
#include "twinrun/port.h"

namespace twinrun {

const std::vector<std::string>& picture_extensions();
bool is_picture(const fs::path& path);
// Decodes, resizes (bilinear, as OpenCV does) and normalises. What the options leave open is taken from the port.
Tensor read_picture(const fs::path& path, const PictureOptions& options, const Port& port);
// The same for pixels that come from elsewhere, in the colours that are asked for.
Tensor picture_input(const std::function<Tensor(Colors)>& decode, const PictureOptions& options, const Port& port);

}  // namespace twinrun
