// Fits a comparison to what its models say about themselves.
#pragma once

#include "model/metadata.h"
#include "passes/sides.h"

namespace twinrun {

// That of the first test side that has any, or else the reference's. Null if there is none.
std::shared_ptr<const ModelMetadata> export_metadata(const Sides& sides);

// Whether the side gives its boxes as shares of the picture's size, as Ultralytics' LiteRT files do.
bool has_boxes_in_shares(const ModelOnBackend& side);

// Makes a checkpoint end as its export does, and takes the picture's size and the boxes' output from the metadata,
// unless the user has given those.
void follow_metadata(Sides& sides, CompareOptions& options);

}  // namespace twinrun
