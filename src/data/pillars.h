// Reads lidar point clouds, and groups their points into pillars as PointPillars does.
#pragma once

#include "core/file.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

// Returns float32 [points, fields]. The file is .npy, or raw floats with `fields` values for each point.
Tensor read_cloud(const fs::path& path, size_t fields);
// The cloud of a frame in a folder: NAME.bin or NAME.npy. Throws if there is none.
fs::path cloud_of(const fs::path& folder, const std::string& frame);

struct Pillar {
  int32_t column = 0;  // Along x.
  int32_t row = 0;
  std::vector<uint32_t> points;
};

// Every pillar that holds a point, in the order of their first points. max_pillars and max_points are not applied.
std::vector<Pillar> pillars_of(const Tensor& cloud, const PillarGrid& grid);

// Throws unless the grid has a valid pillar size and range.
void check_grid(const PillarGrid& grid);

}  // namespace twinrun
