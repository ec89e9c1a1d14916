#include "detection/leeway.h"

#include <algorithm>
#include <cmath>

#include "core/rounding.h"
#include "metrics/overlap.h"

namespace twinrun {
namespace {

// What a whole network's rounding may do to a box, as a share of its size.
double network_error(Precision precision) {
  return precision <= Precision::fp32 ? 2e-4 : precision <= Precision::fp16 ? 0.02 : 0.1;
}

double printed_step(const PrintedPrecision& printing, double value) {
  if (printing.decimals == PrintedPrecision{}.decimals) return 0;
  const double magnitude = std::abs(value) / std::min(printing.scale, 1.0);
  const double last_digit = magnitude > 0 ? std::floor(std::log10(magnitude)) + 1 - printing.digits : -INFINITY;
  return printing.scale * std::pow(10.0, std::max<double>(-printing.decimals, last_digit));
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

double Leeway::at(Precision precision, const Box& box, Field field) const {
  using enum Field;
  const FieldKind kind = kind_of(field);
  double value = std::abs(box[field]);
  if (kind == FieldKind::picture)
    value = std::max({std::abs(box[x1]), std::abs(box[y1]), std::abs(box[x2]), std::abs(box[y2])});
  const double size = extent(box, field);
  // Map coordinates are so large that they cannot have passed through the network's own type.
  const double stored = std::min(std::max(2 * rounding_unit(precision), 1e-6) * value,
                                 size * (precision > Precision::fp32 ? 0.25 : 0.01));
  double leeway = network_error(precision) * size + stored;
  for (const auto& side : printing_) {
    const PrintedPrecision& printing = side[static_cast<size_t>(kind)];
    // Round numbers in a short file look like coarse printing, which must not excuse a real difference.
    const double coarsest = kind > FieldKind::space ? 0.01 : printing.count < 40 ? size / 20 : size;
    leeway += std::min(printed_step(printing, value), coarsest) / 2;
  }
  return std::max(leeway, 1e-9);
}

double Leeway::worst(const Box& reference, const Box& test) const {
  double largest = 0;
  for (const Field field : predicted_fields) {
    if (reference.has(field) && test.has(field) && reference[field] != test[field])
      largest = std::max(largest, std::abs(difference(reference, test, field)) / of(reference, field));
  }
  return largest;
}

}  // namespace twinrun
