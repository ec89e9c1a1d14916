#include "runtime/trust.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/text.h"
#include "runtime/plugins.h"

namespace twinrun {
namespace {

// Options such as `config.KEY` and `flag` pass free text on to a runtime or a compiler, which may load a library or
// start a tool that the text names. So even the value of a safe option must not look like that.
bool may_name_code(const Option& option) {
  const auto& [key, value] = option;
  if (key == "name") return false;
  const std::string text = lowercase(key + "=" + value);
  const auto is_in = [&](const char* word) { return text.find(word) != text.npos; };
  // A device of IREE may be a URI, as in hip://0.
  const bool has_path =
      value.find('/', key == "device" && value.find("://") != value.npos ? value.find("://") + 3 : 0) != value.npos;
  return has_path || value.starts_with('@') ||
         std::ranges::any_of(std::array{"python", "plugin", "lib", "link", "path", "file", "tool", ".so", "dump",
                                        "substitut", "object"},
                             is_in);
}

}  // namespace

std::optional<std::string> code_in_spec(const std::string& text, const BuiltIn* built_in) {
  const BackendSpec spec = parse_backend(text);
  if (built_in != nullptr && built_in->trust != Trust::safe) return "the back end " + text;
  for (const Option& option : spec.options) {
    // A key that the back end does not have is refused later, with a message that lists its keys.
    const OptionRule* rule = built_in == nullptr ? nullptr : find_option(*built_in, option.first);
    if ((rule != nullptr && rule->trust != Trust::safe) || may_name_code(option))
      return fmt::format("{}={} of {} may name a program or a library", option.first, option.second, spec.name);
  }
  // This comes last, because it starts the interpreter that python= names.
  if (const auto entry = find_entry_point(spec))
    return fmt::format("the back end {}, from the package {}", spec.name, entry->source);
  return std::nullopt;
}

}  // namespace twinrun
