#include "describe/saved.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text_file.h"
#include "describe/common_json.h"
#include "describe/view_json.h"

namespace twinrun {
namespace {

constexpr size_t most_objects_without_table = 4;

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : dump_json(value); }

bool is_list_of_objects(const Json& value) {
  return value.is_array() && !value.empty() &&
         std::ranges::all_of(value, [](const Json& each) { return each.is_object(); });
}

// Shows any JSON object field by field. A long list of objects becomes a table.
void add_fields(const Json& object, const std::string& prefix, Section& section) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      add_fields(value, prefix + key + ".", section);
    } else if (is_list_of_objects(value) && value.size() <= most_objects_without_table) {
      for (size_t i = 0; i < value.size(); ++i) add_fields(value[i], fmt::format("{}{}[{}].", prefix, key, i), section);
    } else if (is_list_of_objects(value)) {
      Table& table = section.tables.emplace_back(prefix + key);
      for (const auto& column : value.front().items()) table.columns.push_back(column.key());
      for (const Json& row : value) {
        table.rows.emplace_back();
        for (const std::string& column : table.columns) table.rows.back().push_back(text_of(row.value(column, Json())));
      }
    } else if (!value.empty() && !text_of(value).empty()) {
      section.facts.push_back({prefix + key, text_of(value)});
    }
  }
}

}  // namespace

Json read_saved(const fs::path& path) {
  Json json = parse_json(read_text(path), path.string());
  if (!json.is_object() || !json.value("schema_version", Json()).is_number_integer() || !json.contains("job"))
    fail_input("{} is no result of twinrun. Give a file that --json wrote", path.string());
  if (json["schema_version"] > schema_version)
    fail_input("{} is from a later twinrun. Upgrade this one", path.string());
  return json;
}

Document document_from_json(const Json& json) {
  Document document{
      .job = json.at("job"),
      .verdict = verdict_from_json(json.value("verdict", Json())),
      .error = json.at("error").is_null() ? std::nullopt : std::optional(failure_from_json(json["error"])),
      .provenance = provenance_from_json(json.at("provenance"))};
  Json fields = json;
  for (const char* key : {"schema_version", "job", "provenance", "report"}) fields.erase(key);
  if (json.contains("report")) {
    read_view(json["report"], document);
  } else {
    Section& section = document.sections.emplace_back(document.verdict, "the saved result of " + document.job);
    add_fields(fields, "", section);
    document.cases.push_back({"twinrun", document.job, document.verdict.value_or(Verdict::match), section.title});
  }
  document.fields = dump_json(fields);
  return document;
}

}  // namespace twinrun
