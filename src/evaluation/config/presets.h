// The usual test-time pipelines of well-known models, as configurations.
#pragma once

#include "formats/yaml.h"

namespace twinrun {

Setting preset_named(const Setting& name);

}  // namespace twinrun
