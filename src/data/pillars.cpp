#include "data/pillars.h"

#include <cmath>
#include <unordered_map>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "formats/npy.h"

namespace twinrun {

Tensor read_cloud(const fs::path& path, size_t fields) {
  if (extension_of(path) == ".npy") {
    const Tensor cloud = read_npy(path);
    if (cloud.shape().size() != 2 || cloud.shape()[1] < 3)
      fail_input("{} is {}; a cloud is [points, fields], with x, y and z first", path.string(), type_text(cloud));
    return astype(cloud, DType::float32);
  }
  const InputFile file(path);
  if (fields < 3 || file.size() % (fields * sizeof(float)) != 0) {
    fail_input("{} has {} bytes, which is no whole number of points of {} float32 each. Give the fields of a point",
               path.string(), file.size(), fields);
  }
  Tensor cloud = Tensor::empty(
      DType::float32, {static_cast<int64_t>(file.size() / sizeof(float) / fields), static_cast<int64_t>(fields)});
  file.read(0, cloud.mutable_data(), cloud.nbytes());
  return cloud;
}

fs::path cloud_of(const fs::path& folder, const std::string& frame) {
  for (const char* extension : {".bin", ".npy"}) {
    if (fs::exists(folder / (frame + extension))) return folder / (frame + extension);
  }
  fail_input("{0} holds neither {1}.bin nor {1}.npy, the cloud of frame {1}", folder.string(), frame);
}

void check_grid(const PillarGrid& grid) {
  constexpr double most_cells_per_axis = 1e6;
  bool is_valid = grid.size.size() == 2 && grid.range.size() == 6;
  for (size_t axis = 0; is_valid && axis < 3; ++axis) {
    const double length = grid.range[axis + 3] - grid.range[axis];
    is_valid = length > 0 && (axis == 2 || (grid.size[axis] > 0 && length / grid.size[axis] < most_cells_per_axis));
  }
  if (!is_valid) {
    fail_input(
        "pillars need a size, x,y, and a range, x1,y1,z1,x2,y2,z2 with each first value below the second. "
        "PointPillars on KITTI has 0.16,0.16 and 0,-39.68,-3,69.12,39.68,1");
  }
}

std::vector<Pillar> pillars_of(const Tensor& cloud, const PillarGrid& grid) {
  const auto values = cloud.values<float>();
  const auto fields = static_cast<size_t>(cloud.shape()[1]);
  std::vector<Pillar> pillars;
  std::unordered_map<int64_t, size_t> places;
  for (size_t point = 0; point < values.size() / fields; ++point) {
    std::array<int32_t, 3> cell{};
    bool inside = true;
    for (size_t axis = 0; axis < 3 && inside; ++axis) {
      // The cell is computed in float32, as real voxelisers do, so that a point on an edge lands in the same cell.
      const double length = grid.range[axis + 3] - grid.range[axis];
      const double size = axis < 2 ? grid.size[axis] : length;
      const float place =
          std::floor((values[point * fields + axis] - static_cast<float>(grid.range[axis])) / static_cast<float>(size));
      inside = place >= 0 && place < std::round(length / size);
      if (inside) cell[axis] = static_cast<int32_t>(place);
    }
    if (!inside) continue;
    const auto [entry, is_new] = places.try_emplace((int64_t{cell[1]} << 32) + cell[0], pillars.size());
    if (is_new) pillars.push_back({cell[0], cell[1]});
    pillars[entry->second].points.push_back(static_cast<uint32_t>(point));
  }
  return pillars;
}

}  // namespace twinrun
