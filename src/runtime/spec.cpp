#include "runtime/spec.h"

#include <algorithm>

#include "core/fail.h"
#include "core/file.h"
#include "core/url.h"

namespace twinrun {
namespace {

// Reads key=value pairs off the front of `rest`, up to its end or to `closer`. `whole` is the spec, for messages.
std::vector<Option> take_options(std::string_view& rest, char closer, std::string_view whole) {
  const std::string stops = closer == '\0' ? "," : std::string{',', closer};
  std::vector<Option> options;
  while (!rest.empty() && rest.front() != closer) {
    rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
    const size_t equals = rest.find_first_of("=" + stops);
    if (equals == 0 || equals == rest.npos || rest[equals] != '=') {
      fail_input("back end '{}' has '{}' where key=value was expected. Quote a value that holds a comma", whole,
                 rest.substr(0, equals));
    }
    const std::string key(rest.substr(0, equals));
    rest.remove_prefix(equals + 1);
    const bool quoted = rest.starts_with('\'') || rest.starts_with('"');
    const size_t end = quoted ? rest.find(rest.front(), 1) : std::min(rest.find_first_of(stops), rest.size());
    if (end == rest.npos) fail_input("back end '{}' has a quote that is not closed", whole);
    options.emplace_back(key, quoted ? rest.substr(1, end - 1) : rest.substr(0, end));
    rest.remove_prefix(quoted ? end + 1 : end);
    if (!rest.empty() && stops.find(rest.front()) == stops.npos)
      fail_input("back end '{}' needs a comma before '{}'", whole, rest);
    if (rest.starts_with(',')) rest.remove_prefix(1);
  }
  return options;
}

}  // namespace

std::optional<std::string> BackendSpec::option(std::string_view key) const {
  const auto found =
      std::find_if(options.rbegin(), options.rend(), [&](const Option& given) { return given.first == key; });
  if (found == options.rend()) return std::nullopt;
  return found->second;
}

BackendSpec parse_backend(std::string_view text) {
  BackendSpec spec{.name = std::string(text.substr(0, text.find_first_of(":[")))};
  std::string_view rest = text.substr(spec.name.size());
  if (text.find('\0') != text.npos) fail_input("back end {:?} has a zero byte in it. Type it again", text);
  if (spec.name.empty()) fail_input("back end '{}' has no name; write NAME[:key=value,...]", text);
  if (spec.name != "exec") {
    if (rest.starts_with('['))
      fail_input("back end '{}' has brackets, which only exec takes; write {}:key=value", text, spec.name);
    rest.remove_prefix(rest.empty() ? 0 : 1);
    spec.options = take_options(rest, '\0', text);
    return spec;
  }
  if (rest.starts_with('[')) {
    rest.remove_prefix(1);
    spec.options = take_options(rest, ']', text);
    rest.remove_prefix(rest.empty() ? 0 : 1);
  }
  if (!rest.starts_with(':') || split_words(rest.substr(1)).empty()) {
    fail_input("back end '{}' has no command; write exec:COMMAND or exec[key=value,...]:COMMAND", text);
  }
  spec.command = rest.substr(1);
  return spec;
}

std::string fill_in(std::string_view word, const Placeholders& placeholders) {
  std::string filled;
  while (!word.empty()) {
    const auto found =
        std::ranges::find_if(placeholders, [&](const auto& entry) { return word.starts_with(entry.first); });
    filled += found == placeholders.end() ? word.substr(0, 1) : found->second;
    word.remove_prefix(found == placeholders.end() ? 1 : found->first.size());
  }
  return filled;
}

std::string with_option(const std::string& text, const Option& added) {
  BackendSpec spec = parse_backend(text);
  spec.options.push_back(added);
  std::string options;
  for (const auto& [key, value] : spec.options) {
    const bool is_plain =
        value.find_first_of(",]") == value.npos && !value.starts_with('"') && !value.starts_with('\'');
    if (!is_plain && value.find('"') != value.npos && value.find('\'') != value.npos)
      fail_input("{}={} needs quotes, and holds both kinds. Rename it", key, value);
    options += fmt::format("{0}{1}={3}{2}{3}", options.empty() ? "" : ",", key, value,
                           is_plain                         ? ""
                           : value.find('\'') == value.npos ? "'"
                                                            : "\"");
  }
  return spec.name == "exec" ? fmt::format("exec[{}]:{}", options, spec.command) : spec.name + ":" + options;
}

std::vector<std::string> split_words(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < command.size(); ++i) {
    char c = command[i];
    const bool has_next = i + 1 < command.size();
    if (quote != '\'' && c == '\\' && has_next && command[i + 1] == '\n') {
      ++i;
      continue;
    }
    if (quote == 0 && std::string_view(" \t\r\n").find(c) != std::string_view::npos) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
      continue;
    }
    const bool escapes =
        c == '\\' && has_next &&
        (quote == 0 || (quote == '"' && std::string_view("\"\\$`").find(command[i + 1]) != command.npos));
    if (escapes) c = command[++i];
    words.back().push_back(c);
  }
  if (quote != 0) fail_input("the command '{}' has a quote that is not closed", command);
  return words;
}

std::string label_of(const BackendSpec& spec, const std::string& text) {
  if (const auto name = spec.option("name")) return *name;
  if (spec.name != "exec") return without_secrets(text);
  // A whole command line is too long for a headline, so the label names only the program or its script.
  const std::vector<std::string> words = split_words(spec.command);
  const bool interpreted = words.size() > 1 && (extension_of(words[1]) == ".py" || extension_of(words[1]) == ".sh");
  return "exec:" + fs::path(words[interpreted ? 1 : 0]).filename().string();
}

std::string spec_for_other_model(const BackendSpec& spec, const std::vector<Option>& overrides) {
  if (spec.name == "exec") return "exec:" + spec.command;
  std::string text = spec.name;
  for (const auto* options : {&spec.options, &overrides}) {
    for (const Option& option : *options) {
      if (option.first != "model") text = with_option(text, option);
    }
  }
  return text;
}

bool is_live_object(std::string_view text) { return text.starts_with("live:"); }

}  // namespace twinrun
