// The usual test-time pipelines of well-known models, as configurations.
#pragma once

#include "formats/yaml.h"
#include "model/metadata.h"

namespace twinrun {

Setting preset_named(const Setting& name);
// How Ultralytics validates such a model. Nothing if eval does not score its task.
std::optional<Setting> preset_for(const ModelMetadata& metadata);

}  // namespace twinrun
