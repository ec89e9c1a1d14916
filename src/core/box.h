// Detected or labelled boxes, in 2D or 3D, with whichever fields their files gave.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

namespace twinrun {

// x1 to y2 are corners in a picture. x to dz are the centre and the sizes of a box that is turned by `yaw`.
enum class Field { x1, y1, x2, y2, x, y, z, dx, dy, dz, yaw, alpha, score, truncated, occluded };

inline constexpr size_t field_count = 15;
inline constexpr std::array<std::string_view, field_count> field_names = {
    "x1", "y1", "x2", "y2", "x", "y", "z", "dx", "dy", "dz", "yaw", "alpha", "score", "truncated", "occluded"};
// The fields that a detector predicts. The others appear only in labels.
inline constexpr std::array predicted_fields = {Field::x1,  Field::y1,    Field::x2,   Field::y2, Field::x,
                                                Field::y,   Field::z,     Field::dx,   Field::dy, Field::dz,
                                                Field::yaw, Field::alpha, Field::score};

inline std::string_view to_string(Field field) { return field_names[static_cast<size_t>(field)]; }

// Fields of one kind are assumed to be printed with the same precision.
enum class FieldKind { picture, space, angle, score };

inline FieldKind kind_of(Field field) {
  return field <= Field::y2      ? FieldKind::picture
         : field <= Field::dz    ? FieldKind::space
         : field <= Field::alpha ? FieldKind::angle
                                 : FieldKind::score;
}

// One box. Any of its fields may be absent.
class Box {
 public:
  bool has(Field field) const { return present_[static_cast<size_t>(field)]; }
  // Zero if the field is absent.
  double operator[](Field field) const { return values_[static_cast<size_t>(field)]; }
  void set(Field field, double value) {
    values_[static_cast<size_t>(field)] = value;
    present_.set(static_cast<size_t>(field));
  }

  std::string label;  // Empty if the box has no class.
  size_t line = 0;    // The box's line in its file, or its row in an array, counted from 1.

 private:
  std::array<double, field_count> values_{};
  std::bitset<field_count> present_;
};

// The precision with which the numbers in a text file were printed. Trailing zeros are often dropped, so these are the
// largest counts that any number showed.
struct PrintedPrecision {
  int decimals = INT16_MIN;
  int digits = 0;  // Significant digits. Zero for numbers that did not come from text.
  size_t count = 0;
  double scale = 1;  // The factor by which conversions, such as degrees to radians, have scaled the rounding error.
};

// The boxes of one frame.
struct BoxList {
  std::string name;
  std::vector<Box> boxes;
};

struct BoxSet {
  std::vector<BoxList> frames;
  // KITTI's axes: y points down and is that of the box's bottom, and the ground is the x-z plane.
  bool camera_axes = false;
  std::array<PrintedPrecision, 4> printing;  // By FieldKind.
  std::vector<std::string> notes;            // Remarks for the user on parts of the files that were not read.

  PrintedPrecision& printing_of(Field field) { return printing[static_cast<size_t>(kind_of(field))]; }
  const PrintedPrecision& printing_of(Field field) const { return printing[static_cast<size_t>(kind_of(field))]; }
};

}  // namespace twinrun
