#include "cli/output.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <ranges>

#include <unistd.h>

#include "cli/pace.h"
#include "core/fail.h"
#include "core/file.h"
#include "model/format.h"
#include "twinrun/report.h"

namespace twinrun::cli {
namespace {

constexpr const char* clear_line = "\r\x1b[K";

bool is_terminal(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void print(const Document& document, FILE* stream, bool all_rows = true) {
  const char* no_color = std::getenv("NO_COLOR");
  const bool color = is_terminal(fileno(stream)) && (no_color == nullptr || *no_color == '\0');
  const std::string text = all_rows ? to_text(document, color) : to_short_text(document, color);
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

void write_to(const std::string& destination, const std::string& text) {
  if (destination == "-") {
    OutputFile(STDOUT_FILENO, "standard output").write(text);
  } else {
    write_file(destination, text);
  }
}

bool is_format(const std::string& word) { return std::ranges::count(formats(), word, &Format::flag) > 0; }

// Whether the file looks like a model, data or settings, and not like an earlier report. Such a file may be an input
// that only a manifest or a configuration names, so comparing with the arguments would not protect it.
bool is_an_input(const fs::path& path) {
  constexpr std::array data_kinds = {".yaml", ".yml", ".npy", ".npz", ".pb", ".safetensors"};
  // An OpenVINO IR is left out, because JUnit reports end in .xml too, whichever tool wrote them.
  const bool is_model = format_of(path) != nullptr && !has_format(path, FormatKind::openvino_ir);
  std::string start(24, '\0');
  if ((!is_model && std::ranges::count(data_kinds, extension_of(path)) == 0) || !fs::is_regular_file(path) ||
      !std::ifstream(path).read(start.data(), std::ssize(start)))
    return false;
  return std::ranges::none_of(std::array{"{\n  \"schema_version\"", "<?xml", "<!doctype", "### "},
                              [&](const char* ours) { return start.starts_with(ours); });
}

bool would_overwrite_input(const fs::path& destination, const std::vector<std::string>& words) {
  if (is_an_input(destination)) return true;
  for (size_t i = 1; i < words.size() && destination.has_extension(); ++i) {
    const std::string& word = words[i];
    if (is_format(word.substr(0, word.find('='))) || is_format(words[i - 1])) continue;
    if (!resolved(destination).empty() && (resolved(word) == resolved(destination) ||
                                           resolved(word.substr(word.rfind('=') + 1)) == resolved(destination)))
      return true;
  }
  return false;
}

}  // namespace

const std::vector<Format>& formats() {
  static const std::vector<Format> all = {{"--json", "Write the result as JSON; - is standard output", to_json},
                                          {"--junit", "Write the result as JUnit XML", to_junit},
                                          {"--html", "Write the result as one page, with figures", to_html},
                                          {"--markdown", "Write a short summary, as for a pull request", to_markdown}};
  return all;
}

Destinations find_destinations(const std::vector<std::string>& words) {
  Destinations destinations;
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string flag = words[i].substr(0, words[i].find('='));
    destinations.all_rows = destinations.all_rows || words[i] == "--all-rows";
    if (!is_format(flag)) continue;
    if (flag != words[i]) destinations.files[flag] = words[i].substr(flag.size() + 1);
    if (flag == words[i] && i + 1 < words.size() && !words[i + 1].starts_with("--"))
      destinations.files[flag] = words[i + 1];
  }
  for (auto& [flag, destination] : destinations.files) {
    if (would_overwrite_input(destination, words)) destinations.refused = std::exchange(destination, "");
  }
  std::erase_if(destinations.files, [](const auto& file) { return file.second.empty(); });
  return destinations;
}

void check_destinations(const Destinations& destinations) {
  if (!destinations.refused.empty())
    fail_input(
        "the result would be written over {}, which another argument names, or which holds a model, data or settings. "
        "Choose another name",
        destinations.refused);
  std::map<fs::path, std::string> flags;
  for (const auto& [flag, destination] : destinations.files) {
    if (const auto [first, is_new] = flags.emplace(resolved(destination), flag); !is_new)
      fail_input("{} and {} both name '{}'; give each its own file", first->second, flag, destination);
    if (destination != "-") check_writable(destination);
  }
}

Progress terminal_progress() {
  if (!is_terminal(STDERR_FILENO)) return {};
  return [pace = std::make_shared<Pace>()](std::string_view step, size_t done, size_t total) {
    constexpr size_t bar_width = 20;
    const std::string bar = total > 0
                                ? fmt::format("/{} [{:.<{}}]", total,
                                              std::string(std::min(done, total) * bar_width / total, '#'), bar_width)
                                : "";
    fmt::print(stderr, "{}{}{}{}{}", clear_line, step, done + total > 0 ? fmt::format(" {}", done) : "", bar,
               pace->time_left(step, done, total));
  };
}

int deliver(const Document& document, const Destinations& destinations) {
  if (is_terminal(STDERR_FILENO)) std::fputs(clear_line, stderr);
  int status = exit_status(document);
  if (document.error) {
    print(document, stderr);
  } else if (std::ranges::count(destinations.files | std::views::values, "-") == 0) {
    print(document, stdout, destinations.all_rows);
  }
  for (const Format& format : formats()) {
    try {
      if (destinations.files.contains(format.flag))
        write_to(destinations.files.at(format.flag), format.render(document));
    } catch (const Error& error) {
      if (!document.error || document.error->message != error.what())
        print(describe(document.job, error.failure()), stderr);
      status = 2;
    }
  }
  return status;
}

}  // namespace twinrun::cli
