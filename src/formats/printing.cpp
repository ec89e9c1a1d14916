#include "formats/printing.h"

#include <algorithm>
#include <cmath>

#include "formats/table.h"

namespace twinrun {

void note_printing(PrintedPrecision& printing, std::string_view number) {
  const size_t exponent = std::min(number.find_first_of("eE"), number.size());
  const size_t point = std::min(number.find('.'), exponent);
  const size_t first = std::min(number.find_first_of("123456789"), exponent);
  const auto power =
      std::clamp(number_in(number.substr(std::min(exponent + 1, number.size()))).value_or(0), -400.0, 400.0);
  const auto decimals = static_cast<int>(std::min<size_t>(exponent - std::min(point + 1, exponent), 400));
  printing.decimals = std::max(printing.decimals, decimals - static_cast<int>(power));
  const auto digits =
      static_cast<int>(std::min<size_t>(exponent - first, 400)) - (first < point && point < exponent ? 1 : 0);
  printing.digits = std::max(printing.digits, digits);
  ++printing.count;
}

double printed_step(const PrintedPrecision& printing, double value) {
  if (printing.decimals == PrintedPrecision{}.decimals) return 0;
  const double magnitude = std::abs(value) / std::min(printing.scale, 1.0);
  const double last_digit = magnitude > 0 ? std::floor(std::log10(magnitude)) + 1 - printing.digits : -INFINITY;
  return printing.scale * std::pow(10.0, std::max<double>(-printing.decimals, last_digit));
}

}  // namespace twinrun
