#include "describe/boxes.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/namesakes.h"
#include "core/text.h"
#include "describe/common_json.h"
#include "describe/table_limits.h"

namespace twinrun {
namespace {

Json counts_json(const BoxCounts& counts) {
  return {{"matched", counts.matched},
          {"missing", counts.missing},
          {"extra", counts.extra},
          {"borderline", counts.borderline},
          {"moved", counts.moved},
          {"flipped", counts.flipped},
          {"class_changed", counts.class_changed}};
}

Json fields_json(const std::vector<FieldError>& fields) {
  Json list = Json::array();
  for (const FieldError& each : fields) {
    list.push_back({{"field", each.field},
                    {"pairs", each.pairs},
                    {"mean", json_number(each.mean)},
                    {"median", json_number(each.median)},
                    {"p95", json_number(each.p95)},
                    {"max", json_number(each.max)},
                    {"beyond_rounding", each.beyond_rounding},
                    {"biased", each.biased}});
  }
  return list;
}

Json frame_json(const BoxFrame& frame) {
  Json json = {{"name", frame.name}, {"only_on", frame.only_on.empty() ? Json() : Json(frame.only_on)}};
  json.update(counts_json(frame.counts));
  json["fields"] = fields_json(frame.fields);
  json["unmatched"] = Json::array();
  for (const UnmatchedBox& box : frame.unmatched) {
    Json fields = Json::object();
    for (const auto& [name, value] : box.fields) fields[name] = json_number(value);
    json["unmatched"].push_back({{"status", box.status},
                                 {"line", box.line},
                                 {"label", box.label},
                                 {"fields", fields},
                                 {"reason", box.reason},
                                 {"evidence", box.evidence},
                                 {"borderline", box.borderline}});
  }
  const auto& cloud = frame.cloud;
  json["cloud"] =
      cloud
          ? Json{{"points", cloud->points}, {"pillars", cloud->pillars}, {"overfull_pillars", cloud->overfull_pillars}}
          : Json();
  return json;
}

// Truncates the table, and returns its title with a remark if rows were dropped.
std::string cut_to(size_t most_rows, Table& table, const std::string& title) {
  const size_t all = table.rows.size();
  table.rows.resize(std::min(all, most_rows));
  return all > most_rows ? fmt::format("{} (the first {} of {})", title, most_rows, all) : title;
}

Table frame_table(const BoxComparison& boxes, size_t most_rows) {
  const bool clouds = !boxes.frames.empty() && boxes.frames.front().cloud;
  std::vector<const BoxFrame*> frames;
  for (const BoxFrame& frame : boxes.frames) {
    if (clouds || frame.counts.missing + frame.counts.extra + frame.counts.moved > 0) frames.push_back(&frame);
  }
  std::ranges::stable_sort(frames, std::greater(), [](const BoxFrame* frame) {
    return std::pair(frame->counts.missing + frame->counts.extra - frame->counts.borderline, frame->counts.moved);
  });
  Table table{.columns = {"frame", "matched", "missing", "extra", "borderline", "moved"}};
  if (clouds) table.columns.insert(table.columns.end(), {"pillars", "overfull"});
  for (const BoxFrame* frame : frames) {
    const BoxCounts& counts = frame->counts;
    const CloudCounts cloud = frame->cloud.value_or(CloudCounts{});
    table.rows.push_back({frame->name});
    for (const size_t count : {counts.matched, counts.missing, counts.extra, counts.borderline, counts.moved,
                               cloud.pillars, cloud.overfull_pillars})
      table.rows.back().push_back(std::to_string(count));
    table.rows.back().resize(table.columns.size());
  }
  table.title = cut_to(most_rows, table, clouds ? "Frames, worst first" : "Frames that differ, worst first");
  return table;
}

Table field_table(const BoxComparison& boxes) {
  Table table{.title = "Error of the matched boxes",
              .columns = {"field", "mean", "median", "95%", "largest", "beyond rounding"}};
  for (const FieldError& each : boxes.fields) {
    table.rows.push_back({each.field, fmt::format("{:+.2g}", each.mean), fmt::format("{:.2g}", each.median),
                          fmt::format("{:.2g}", each.p95), fmt::format("{:.2g}", each.max),
                          fmt::format("{} of {}", each.beyond_rounding, each.pairs)});
  }
  return table;
}

// One row for each reason, with the first box as an example.
Table reason_table(const BoxComparison& boxes) {
  struct Group {
    size_t count = 0;
    std::string example;
  };
  std::map<std::tuple<bool, std::string, std::string>, Group> groups;
  for (const BoxFrame& frame : boxes.frames) {
    for (const UnmatchedBox& box : frame.unmatched) {
      Group& group = groups[{box.borderline, box.reason, box.status}];
      if (group.count++ == 0)
        group.example =
            fmt::format("{} line {}{}{}", frame.name, box.line, box.evidence.empty() ? "" : ": ", box.evidence);
    }
  }
  Table table{.title = "Boxes on one side only", .columns = {"boxes", "reason", "harmless", "the first"}};
  for (const auto& [key, group] : groups) {
    const auto& [borderline, reason, status] = key;
    table.rows.push_back({fmt::format("{} {}", group.count, status), reason, borderline ? "yes" : "no", group.example});
  }
  return table;
}

std::string answer_of(const BoxesResult& result) {
  const std::map<std::string, std::string>& settings = result.provenance.settings;
  const auto name = [&](const std::string& side) {
    const bool has_paths = settings.contains("reference") && settings.contains("test");
    return has_paths ? distinct_name(settings.at(side), {settings.at("reference"), settings.at("test")}) : side;
  };
  if (result.verdict == Verdict::match) return fmt::format("{} has the objects of {}", name("test"), name("reference"));
  if (result.verdict == Verdict::mismatch)
    return fmt::format("The detections of {} differ from those of {}", name("test"), name("reference"));
  return fmt::format("These boxes cannot tell whether {} has the objects of {}", name("test"), name("reference"));
}

}  // namespace

Json json_of(const BoxComparison& boxes) {
  Json json = {{"verdict", to_string(boxes.verdict)},
               {"reason", boxes.reason},
               {"matching", boxes.matching},
               {"totals", counts_json(boxes.totals)},
               {"fields", fields_json(boxes.fields)},
               {"causes", Json::array()},
               {"notes", boxes.notes},
               {"frames", Json::array()}};
  for (const Cause& cause : boxes.causes) json["causes"].push_back(json_of(cause));
  for (const BoxFrame& frame : boxes.frames) json["frames"].push_back(frame_json(frame));
  return json;
}

std::string counts_text(const BoxComparison& boxes) {
  const BoxCounts& totals = boxes.totals;
  return fmt::format("{} matched, {} missing, {} extra{} in {}, by {}", totals.matched, totals.missing, totals.extra,
                     totals.borderline > 0 ? fmt::format(" ({} borderline)", totals.borderline) : "",
                     counted(boxes.frames.size(), "frame"), boxes.matching);
}

std::vector<Table> box_tables(const BoxComparison& boxes, bool for_page) {
  std::vector<Table> tables = {frame_table(boxes, for_page ? most_page_rows : most_terminal_rows), field_table(boxes),
                               reason_table(boxes)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

Figure worst_frames_figure(const BoxComparison& result) {
  return {"The worst frames", "A missing box is only on the reference side, and an extra one only on the test side.",
          result.worst_frames};
}

Document describe(const BoxesResult& result) {
  Section section{.verdict = result.verdict,
                  .title = counts_text(result),
                  .tables = box_tables(result, false),
                  .page_tables = box_tables(result, true)};
  if (!result.worst_frames.scenes.empty()) section.figures.push_back(worst_frames_figure(result));
  if (!result.reason.empty())
    section.facts.push_back({result.verdict == Verdict::mismatch ? "Differs" : "Why", result.reason});
  for (const Cause& cause : result.causes)
    section.facts.insert(section.facts.end(), {{"Cause", cause.kind + ": " + cause.evidence}, {"Try", cause.advice}});
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  return {.job = "boxes",
          .verdict = result.verdict,
          .sections = {section},
          .cases = {{"boxes", result.matching, result.verdict, section.title + "\n" + result.reason}},
          .provenance = result.provenance,
          .fields = dump_json(json_of(result)),
          .summary = fmt::format("{}: {} matched, {} missing, {} extra.", answer_of(result), result.totals.matched,
                                 result.totals.missing, result.totals.extra)};
}

}  // namespace twinrun
