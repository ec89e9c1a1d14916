#include "core/json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "core/fail.h"

namespace twinrun {

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json parse_json(std::string_view text, std::string_view source) {
  constexpr int deepest = 64;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") || text.substr(0, 2).find('\0') != text.npos) {
    fail_input("{} is UTF-16 or binary, and UTF-8 JSON was expected. Save it as UTF-8", source);
  }
  try {
    return Json::parse(text, [&](int depth, Json::parse_event_t, Json&) {
      if (depth > deepest) fail_input("{} is nested more than {} levels deep", source, deepest);
      return true;
    });
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail_input("{} is not valid JSON: {}", source, reason.substr(reason.find(' ') + 1, 200));
  }
}

Json json_number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

double number_from_json(const Json& value) {
  if (value == "nan") return NAN;
  if (value == "inf") return INFINITY;
  if (value == "-inf") return -INFINITY;
  return value.get<double>();
}

}  // namespace twinrun
