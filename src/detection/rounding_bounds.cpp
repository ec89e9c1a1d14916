#include "detection/rounding_bounds.h"

#include <algorithm>
#include <cmath>

#include "core/rounding.h"
#include "formats/printing.h"
#include "metrics/overlap.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// What a whole network's rounding may do to a box, as a share of its size.
double network_error(Precision precision) {
  if (precision <= Precision::fp32) return policy::box_error_share_at_fp32;
  return precision <= Precision::fp16 ? policy::box_error_share_at_fp16 : policy::box_error_share_below_fp16;
}

}  // namespace

double difference(const Box& reference, const Box& test, Field field) {
  return kind_of(field) == FieldKind::angle ? wrap_angle(test[field] - reference[field])
                                            : test[field] - reference[field];
}

bool is_finite(const Box& box) {
  return std::ranges::all_of(predicted_fields, [&](Field field) { return std::isfinite(box[field]); });
}

double extent(const Box& box, Field field) {
  using enum Field;
  switch (kind_of(field)) {
    case FieldKind::picture: return std::max(std::abs(box[x2] - box[x1]), std::abs(box[y2] - box[y1]));
    case FieldKind::space: return std::max({std::abs(box[dx]), std::abs(box[dy]), std::abs(box[dz])});
    default: return 1;
  }
}

double RoundingBounds::at(Precision precision, const Box& box, Field field) const {
  using enum Field;
  const FieldKind kind = kind_of(field);
  double value = std::abs(box[field]);
  if (kind == FieldKind::picture)
    value = std::max({std::abs(box[x1]), std::abs(box[y1]), std::abs(box[x2]), std::abs(box[y2])});
  const double size = extent(box, field);
  const double stored = std::min(
      std::max(policy::box_storage_roundings * rounding_unit(precision), policy::least_box_storage_error) * value,
      size * (precision > Precision::fp32 ? policy::largest_storage_share_below_fp32
                                          : policy::largest_storage_share_at_fp32));
  double bound = network_error(precision) * size + stored;
  for (const auto& side : printing_) {
    const PrintedPrecision& printing = side[static_cast<size_t>(kind)];
    const bool is_short_file = printing.count < policy::fewest_lengths_to_trust_printing;
    const double coarsest_for_length = is_short_file ? size / policy::least_box_size_in_digits : size;
    const double coarsest = kind > FieldKind::space ? policy::coarsest_score_or_angle_digit : coarsest_for_length;
    bound += std::min(printed_step(printing, value), coarsest) / 2;
  }
  return std::max(bound, policy::smallest_box_length);
}

double RoundingBounds::worst_ratio(const Box& reference, const Box& test) const {
  double largest = 0;
  for (const Field field : predicted_fields) {
    if (reference.has(field) && test.has(field) && reference[field] != test[field])
      largest = std::max(largest, std::abs(difference(reference, test, field)) / of(reference, field));
  }
  return largest;
}

}  // namespace twinrun
