#include "core/json.h"

#include <algorithm>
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
  // The depth is checked here because the library's parser callback takes quadratic time on a list of objects.
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (text[at] == ']' || text[at] == '}') {
      --depth;
    } else if ((text[at] == '[' || text[at] == '{') && ++depth > deepest) {
      fail_input("{} is nested more than {} levels deep", source, deepest);
    }
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail_input("{} is not valid JSON: {}", source, reason.substr(reason.find(' ') + 1, 200));
  }
}

bool holds_float(const Json& value) {
  return value.is_structured() ? std::ranges::any_of(value, holds_float) : value.is_number_float();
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
