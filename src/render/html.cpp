// The HTML renderer. It puts the document into a template twice: as data for the page's scripts, and as plain text for
// viewers that run no scripts.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <page_template.h>

#include "core/text.h"
#include "core/url.h"
#include "describe/view_json.h"
#include "render/escape.h"
#include "twinrun/report.h"

namespace twinrun {
namespace {

constexpr size_t room_for_details = 2'500'000;
constexpr size_t room_for_text = 100'000;
constexpr size_t most_files = 20;
constexpr size_t most_title_bytes = 200;

// Shortens the rows' details to fit room_for_details. Short ones stay whole, and long ones share the rest equally.
void fit_details(std::vector<Section>& sections) {
  std::vector<std::string*> details;
  for (Section& section : sections) {
    for (Table& table : section.tables) {
      for (std::string& detail : table.details) details.push_back(&(detail = printable(detail, true)));
    }
  }
  std::ranges::sort(details, {}, [](const std::string* detail) { return detail->size(); });
  size_t room = room_for_details;
  for (size_t i = 0; i < details.size(); ++i) {
    const size_t share = room / (details.size() - i);
    room -= std::min(share, details[i]->size());
    if (details[i]->size() > share) *details[i] = shortened(*details[i], share) + "\n(The JSON has the rest.)";
  }
}

void make_printable(Json& json) {
  if (json.is_structured()) std::ranges::for_each(json, make_printable);
  if (json.is_string()) json = printable(json.get_ref<const std::string&>(), true);
}

Json provenance_facts(const Provenance& provenance) {
  std::vector<std::string> files;
  for (const auto& [path, sha256] : std::span(provenance.files).first(std::min(provenance.files.size(), most_files)))
    files.push_back(fmt::format("{} (SHA-256 {})", path, sha256));
  if (provenance.files.size() > most_files)
    files.push_back(fmt::format("and {} more", provenance.files.size() - most_files));
  std::vector<std::string> settings = {fmt::format("seed: {}", provenance.seed)};
  for (const auto& [key, value] : provenance.settings) {
    if (!value.empty()) settings.push_back(fmt::format("{}: {}", key, without_secrets(value)));
  }
  Json facts = Json::array();
  for (const auto& [label, text] :
       {Fact{"twinrun", provenance.version}, Fact{"Time", provenance.created}, Fact{"System", provenance.system},
        Fact{"CPU", provenance.cpu}, Fact{"Files", join(files, "\n")}, Fact{"Settings", join(settings, "; ")},
        Fact{"Command", repeating_command(provenance)}}) {
    if (!text.empty()) facts.push_back({{"label", label}, {"text", text}});
  }
  return facts;
}

// The page's data as JSON. Only "</" and "<!" can break out of a script element, so those are escaped.
std::string script_data(const Document& document) {
  Document shown{.sections = document.sections, .summary = summary_of(document)};
  for (Section& section : shown.sections) {
    if (!section.page_tables.empty()) section.tables = std::exchange(section.page_tables, {});
  }
  fit_details(shown.sections);
  Json json = view_of(shown);
  json.update({{"job", document.job},
               {"verdict", document.verdict ? Json(to_string(*document.verdict)) : Json()},
               {"provenance", provenance_facts(document.provenance)}});
  make_printable(json);
  std::string text;
  for (const char c : dump_json(json)) {
    if ((c == '/' || c == '!') && text.ends_with('<')) text.replace(text.size() - 1, 1, "\\u003c");
    text += c;
  }
  return text;
}

}  // namespace

std::string to_html(const Document& document) {
  const std::string title =
      fmt::format("{}: twinrun {}: {}", document.verdict ? to_string(*document.verdict) : "result", document.job,
                  first_line(summary_of(document), most_title_bytes));
  std::string page;
  std::string_view rest = page_template;
  for (const auto& [mark, value] : {std::pair<std::string_view, std::string>{"{{title}}", xml_escaped(title)},
                                    {"{{text}}", xml_escaped(shortened(to_text(document), room_for_text))},
                                    {"{{result}}", script_data(document)}}) {
    const size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(value);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace twinrun
