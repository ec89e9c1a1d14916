#include "describe/view_json.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "core/url.h"
#include "describe/common_json.h"

namespace twinrun {

// The JSON library finds these functions by argument-dependent lookup, so they cannot be in an anonymous namespace.
// Those with defaults have fields that the results of earlier releases lack.
// NOLINTBEGIN
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Zone, name, low, high)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Series, name, style, stands_out, x, y, labels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Chart, x_label, y_label, log_x, log_y, from_zero, zones, series,
                                                least_span)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Bar, label, value, text, stands_out, interval, zones)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Bars, unit, log, zones, bars, least_span)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeatMap, x_label, y_label, unit, rows, columns, cells)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Outline, kind, corners, label, tag)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Scene, caption, picture, size, outlines, is_beside_last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gallery, legend, scenes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DiagramNode, label, stands_out, inputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Diagram, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Table, title, columns, rows, details, leads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fact, label, text)
// NOLINTEND

namespace {

// These are in the order of the alternatives of Figure::shape.
constexpr std::array<std::string_view, 5> shape_names = {"chart", "bars", "heat_map", "gallery", "diagram"};

void round_numbers(Json& json) {
  if (json.is_structured()) std::ranges::for_each(json, round_numbers);
  if (!json.is_number_float()) return;
  const double value = std::isnan(json.get<double>()) ? 0 : std::clamp(json.get<double>(), -1e30, 1e30);
  json = parse_double(fmt::format("{:.5g}", value)).value_or(0);
}

Json figure_json(const Figure& figure) {
  Json json = std::visit([](const auto& shape) { return Json(shape); }, figure.shape);
  round_numbers(json);
  json.update({{"shape", shape_names[figure.shape.index()]},
               {"title", figure.title},
               {"caption", figure.caption},
               {"scale", figure.scale},
               {"is_neutral", figure.is_neutral}});
  return json;
}

Figure figure_from(const Json& json) {
  Figure figure{.title = json.at("title"),
                .caption = json.at("caption"),
                .scale = json.value("scale", ""),
                .is_neutral = json.value("is_neutral", false)};
  const std::string name = json.at("shape");
  if (name == shape_names[0]) figure.shape = json.get<Chart>();
  if (name == shape_names[1]) figure.shape = json.get<Bars>();
  if (name == shape_names[2]) figure.shape = json.get<HeatMap>();
  if (name == shape_names[3]) figure.shape = json.get<Gallery>();
  if (name == shape_names[4]) figure.shape = json.get<Diagram>();
  return figure;
}

}  // namespace

Json view_of(const Document& document) {
  Json view = {{"summary", summary_of(document)}, {"sections", Json::array()}, {"cases", Json::array()}};
  for (const Section& section : document.sections) {
    Json figures = Json::array();
    for (const Figure& figure : section.figures) figures.push_back(figure_json(figure));
    view["sections"].push_back({{"verdict", section.verdict ? Json(to_string(*section.verdict)) : Json()},
                                {"title", section.title},
                                {"facts", section.facts},
                                {"tables", section.tables},
                                {"page_tables", section.page_tables},
                                {"figures", std::move(figures)}});
  }
  for (const Case& each : document.cases)
    view["cases"].push_back({each.group, each.name, to_string(each.verdict), each.message, each.skipped, each.seconds});
  return view;
}

std::string summary_of(const Document& document) {
  if (!document.summary.empty()) return document.summary;
  const auto worst = std::ranges::max_element(document.sections, {}, &Section::verdict);
  return worst == document.sections.end() || worst->title.empty() ? "twinrun " + document.job : worst->title;
}

std::string repeating_command(const Provenance& provenance) {
  std::vector<std::string> words;
  std::ranges::transform(provenance.command, std::back_inserter(words), without_secrets);
  if (!words.empty()) words.front() = "twinrun";
  return shell_command(words);
}

void read_view(const Json& view, Document& document) {
  document.summary = view.at("summary");
  for (const Json& json : view.at("sections")) {
    Section& section = document.sections.emplace_back(verdict_from_json(json.at("verdict")), json.at("title"));
    json.at("facts").get_to(section.facts);
    json.at("tables").get_to(section.tables);
    json.at("page_tables").get_to(section.page_tables);
    for (const Json& figure : json.at("figures")) section.figures.push_back(figure_from(figure));
  }
  for (const Json& each : view.at("cases"))
    document.cases.push_back({each.at(0), each.at(1), verdict_from_json(each.at(2)).value_or(Verdict::error),
                              each.at(3), each.at(4), each.at(5)});
}

}  // namespace twinrun
