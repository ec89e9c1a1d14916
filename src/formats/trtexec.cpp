#include "formats/trtexec.h"

#include <algorithm>
#include <cctype>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"

namespace twinrun {
namespace {

// trtexec prints nan and inf bare, which is not JSON.
std::string with_nonfinite_quoted(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view word = text.substr(at + (text[at] == '-' ? 1 : 0), 3);
    if (!in_string && (word == "nan" || word == "inf")) {
      quoted += fmt::format("\"{}{}\"", text[at] == '-' && word == "inf" ? "-" : "", word);
      at += text[at] == '-' ? 3 : 2;
      continue;
    }
    quoted += text[at];
    if (text[at] == '"') in_string = !in_string;
    if (text[at] == '\\' && at + 1 < text.size()) quoted += text[++at];
  }
  return quoted;
}

std::optional<Shape> parse_sizes(std::string_view text, char separator) {
  Shape shape;
  while (!text.empty() && text != "scalar") {
    const std::string_view word = text.substr(0, text.find(separator));
    const auto size = parse_integer(word);
    if (!size) return std::nullopt;
    shape.push_back(*size);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return shape;
}

}  // namespace

std::optional<Tensors> read_trtexec_json(const fs::path& path) {
  const std::string text = read_file(path);
  if (text.find("\"dimensions\"") == text.npos || text.find("polygraphy_") != text.npos) return std::nullopt;
  const Json document = parse_json(with_nonfinite_quoted(text), path.string());
  Tensors tensors;
  try {
    for (const Json& entry : document.get_ref<const Json::array_t&>()) {
      std::vector<double> values;
      for (const Json& value : entry.at("values")) values.push_back(number_from_json(value));
      const auto shape = parse_sizes(entry.at("dimensions").get<std::string>(), 'x');
      if (!shape || element_count(*shape) != values.size()) {
        fail_input("{} in {} has dimensions {} and {} values", entry.at("name").dump(), path.string(),
                   entry["dimensions"].dump(), values.size());
      }
      tensors.push_back({entry.at("name"), from_doubles(DType::float64, *shape, values)});
    }
  } catch (const Json::exception& error) {
    fail_input("{} is not as trtexec's --exportOutput writes it: {}", path.string(), error.what());
  }
  return tensors;
}

std::optional<TrtexecDump> parse_trtexec_name(const fs::path& path) {
  const std::string typed = path.stem().extension();
  const auto dtype = typed.empty() ? std::nullopt : parse_dtype(lowercase(typed.substr(1)));
  std::string rest = path.stem().stem();
  if (!rest.ends_with('.')) rest += '.';
  for (const std::string_view role : {".output.", ".input."}) {
    const size_t at = rest.rfind(role);
    const auto shape =
        at == rest.npos ? std::nullopt : parse_sizes(std::string_view(rest).substr(at + role.size()), '.');
    if (dtype && shape && extension_of(path) == ".raw")
      return TrtexecDump{rest.substr(0, at), role == ".output.", *dtype, *shape};
  }
  return std::nullopt;
}

std::optional<std::string> name_dumped_as(const std::string& dumped, const std::vector<std::string>& names) {
  // trtexec keeps this much of the start of a file name that it shortens.
  constexpr size_t kept = 73;
  const bool is_shortened = dumped.size() >= kept + 3 && dumped.compare(kept, 3, "...") == 0;
  const auto is_rewritten = [](unsigned char letter) {
    return std::isalnum(letter) == 0 && std::string_view("._-,").find(static_cast<char>(letter)) == std::string::npos;
  };
  std::vector<std::string> found = names;
  std::erase_if(found, [&](std::string name) {
    std::ranges::replace_if(name, is_rewritten, '_');
    return is_shortened ? !name.starts_with(dumped.substr(0, kept)) || !name.ends_with(dumped.substr(kept + 3))
                        : name != dumped;
  });
  return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

}  // namespace twinrun
