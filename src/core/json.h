// Helpers for JSON. The type is only declared here, because its full header takes seconds to compile; source files that
// need it include it themselves.
#pragma once

#include <string>

#include <nlohmann/json_fwd.hpp>

namespace twinrun {

using Json = nlohmann::ordered_json;

// Bytes that are not UTF-8 become U+FFFD. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);
// `source` names the text in errors. A byte-order mark is accepted, and nesting that could overflow the stack is
// refused.
Json parse_json(std::string_view text, std::string_view source);

// Whether the value holds a floating-point number at any depth. Check this before reading integers, because the library
// casts a float to an integer without checking its range.
bool holds_float(const Json& value);

// Strict JSON has no numbers that are not finite, so those are the strings "nan", "inf" and "-inf".
Json json_number(double value);
double number_from_json(const Json& value);

}  // namespace twinrun
