#include "cli/values.h"

#include <algorithm>

#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"

namespace twinrun::cli {

std::pair<std::string, std::string> split_name(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == text.npos) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

double number_from(const std::string& text, std::string_view flag, double low, double high) {
  const auto value = parse_double(text);
  if (!value || !std::isfinite(*value))
    fail_input("{} has '{}' where a number such as 0.5 or 1e-3 was expected", flag, text);
  if (*value < low) fail_input("{} is {}; it must be at least {}", flag, text, low);
  if (*value > high) fail_input("{} is {}; it must be at most {}", flag, text, high);
  return *value;
}

int64_t integer_from(const std::string& text, std::string_view flag, int64_t low, int64_t high) {
  const auto value = parse_integer(text);
  if (!value || *value < low || *value > high)
    fail_input("{} has '{}' where a whole number from {} to {} was expected", flag, text, low, high);
  return *value;
}

std::vector<double> numbers_from(const std::string& text, std::string_view flag) {
  std::vector<double> numbers;
  for (const std::string& part : split(text, ",")) numbers.push_back(number_from(part, flag));
  return numbers;
}

std::string choice_from(const std::string& text, std::string_view flag, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, lowercase(text)) == 0)
    fail_input("{} is '{}'; it takes {}", flag, text, join(choices, ", "));
  return lowercase(text);
}

size_t count_from(const std::string& text, std::string_view flag, int64_t low) {
  return static_cast<size_t>(integer_from(text, flag, low, INT32_MAX));
}

uint64_t bytes_from(const std::string& text, std::string_view flag) {
  const auto bytes = parse_bytes(text);
  if (!bytes) fail_input("{} is '{}'; it takes a size with its unit, such as 500M or 4G", flag, text);
  return *bytes;
}

Shape shape_from(const std::string& text, std::string_view flag) {
  const bool bracketed =
      (text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'));
  const std::string sizes = bracketed ? text.substr(1, text.size() - 2) : text;
  Shape shape;
  if (sizes.empty()) return shape;
  for (const std::string& size : split(sizes, "x,")) shape.push_back(integer_from(size, flag, 0, INT32_MAX));
  return shape;
}

DType dtype_from(const std::string& text, std::string_view flag) {
  const auto dtype = parse_dtype(text);
  if (!dtype) fail_input("{} is '{}'; it takes {}", flag, text, supported_types);
  return *dtype;
}

Precision precision_from(const std::string& text, std::string_view flag) {
  return parse_precision(choice_from(text, flag, {"fp32", "tf32", "fp16", "bf16", "int8", "int4"}))
      .value_or(Precision::fp32);
}

}  // namespace twinrun::cli
