#include "formats/yolo.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "core/fail.h"
#include "formats/table.h"

namespace twinrun {
namespace {

// Labelling tools let a box stick out of the picture a little.
constexpr double largest_share = 1.1;
constexpr size_t most_unnamed_classes = 100000;

std::array<double, 4> box_around(std::span<const double> corners) {
  std::array<double, 4> sides = {INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (size_t i = 0; i < corners.size(); ++i) {
    sides[i % 2] = std::min(sides[i % 2], corners[i]);
    sides[2 + i % 2] = std::max(sides[2 + i % 2], corners[i]);
  }
  return {sides[0], sides[1], sides[2] - sides[0], sides[3] - sides[1]};
}

}  // namespace

YoloFile read_yolo(const fs::path& path, size_t classes) {
  YoloFile file;
  std::set<std::vector<double>> seen;
  for (const Row& row : read_table(path)) {
    std::vector<double> values;
    for (const std::string& cell : row.cells) values.push_back(number_in(cell).value_or(NAN));
    if (values.size() < 5 || values.size() % 2 == 0)
      fail_input(
          "{}:{}: the row has {} values. A label is: class x_centre y_centre width height; with a score after "
          "those it would be a prediction",
          path.string(), row.line, values.size());
    const auto most = static_cast<double>(classes > 0 ? classes : most_unnamed_classes);
    if (values[0] < 0 || values[0] >= most || values[0] != std::floor(values[0]))
      fail_input("{}:{}: the class is {:?}; a whole number from 0 to {} was expected", path.string(), row.line,
                 row.cells[0], most - 1);
    const auto shares = std::span(values).subspan(1);
    if (!std::ranges::all_of(shares, [](double each) { return each >= 1 - largest_share && each <= largest_share; }))
      fail_input(
          "{}:{}: YOLO's coordinates are shares of the picture's size, from 0 to 1, and this row has others. Poses are "
          "not read",
          path.string(), row.line);
    // Ultralytics drops repeated rows too.
    if (!seen.insert(values).second) continue;
    const std::array box = shares.size() > 4
                               ? box_around(shares)
                               : std::array{shares[0] - shares[2] / 2, shares[1] - shares[3] / 2, shares[2], shares[3]};
    file.has_outlines = file.has_outlines || shares.size() > 4;
    file.objects.push_back({.category = std::llrint(values[0]), .box = box, .area = box[2] * box[3]});
  }
  return file;
}

}  // namespace twinrun
