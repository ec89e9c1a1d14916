// Lets a comparison take videos as its inputs, and prepare pictures and videos as eval's presets do.
#pragma once

#include "twinrun/jobs.h"

namespace twinrun {

// Replaces each path that holds videos with readers of their samples. With a preset, pictures get readers too.
void add_video_readers(InputOptions& options, const Settings& settings);

}  // namespace twinrun
