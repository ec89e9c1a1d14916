// Describes failures, and the results of run, watch, inspect and backends, which have no verdict.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/failure_facts.h"
#include "twinrun/apps.h"

namespace twinrun {
namespace {

Table port_table(const std::string& title, const std::vector<Port>& ports) {
  Table table{.columns = {title, "type"}};
  for (const Port& port : ports) table.rows.push_back({port.name, type_text(port)});
  return table;
}

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) list.push_back(json_of(port));
  return list;
}

std::string last_lines(std::string text, size_t count) {
  text.erase(text.find_last_not_of(" \r\n") + 1);
  size_t start = text.size();
  for (size_t line = 0; line < count && start != text.npos && start > 0; ++line) start = text.rfind('\n', start - 1);
  return start == text.npos || text.empty() ? text : text.substr(start + 1);
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 4> names = {"match", "inconclusive", "error", "mismatch"};
  return names[static_cast<size_t>(verdict)];
}

int exit_status(const Document& document) {
  const Verdict verdict = document.verdict.value_or(Verdict::match);
  if (verdict == Verdict::match) return 0;
  if (verdict == Verdict::mismatch) return 1;
  return document.error && document.error->kind == ErrorKind::input ? 2 : 3;
}

std::vector<Fact> failure_facts(const Failure& failure) {
  std::vector<Fact> facts = {{"Error", last_lines(failure.message, 40)}};
  if (!failure.stage.empty())
    facts.push_back({"Stage", failure.stage + (failure.backend.empty() ? "" : ", on " + failure.backend)});
  if (!failure.node.empty()) facts.push_back({"Node", failure.node});
  // A runtime may log the very exception that it throws.
  constexpr size_t telling_bytes = 60;
  const std::string thrown = failure.message.substr(0, failure.message.find('\n'));
  std::vector<std::string> lines = split(last_lines(failure.log, 15), "\n");
  std::erase_if(lines, [&](const std::string& line) {
    return line == "\x1b[m" ||
           (thrown.size() > telling_bytes && line.find(thrown.substr(thrown.size() - telling_bytes)) != line.npos);
  });
  if (const std::string log = last_lines(join(lines, "\n"), 15); !log.empty()) facts.push_back({"Output", log});
  return facts;
}

Document describe(const std::string& job, const Failure& failure) {
  return {.job = job,
          .verdict = Verdict::error,
          .sections = {{.facts = failure_facts(failure)}},
          .cases = {{"twinrun", job, Verdict::error, failure.message}},
          .error = failure,
          .summary = first_line(failure.message, 300)};
}

Document describe(const RunResult& result) {
  std::vector<std::string> noise;
  for (const Precision precision : result.noise) noise.emplace_back(to_string(precision));
  const std::string title = fmt::format("Recorded {} on {} {} in {}", counted(result.samples, "sample"),
                                        result.backend.name, result.backend.version, result.recording);
  Section section{.title = title,
                  .tables = {port_table("output", result.outputs)},
                  .facts = {{"Noise", noise.empty() ? "not measured" : "measured at " + join(noise, ", ")}}};
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  const Json fields = {{"recording", result.recording},
                       {"backend", json_of(result.backend)},
                       {"samples", result.samples},
                       {"seeded_inputs", result.seeded_inputs},
                       {"outputs", ports_json(result.outputs)},
                       {"noise", noise},
                       {"notes", result.notes}};
  return {.job = "run",
          .sections = {section},
          .cases = {{result.backend.model, result.backend.name, Verdict::match, title}},
          .provenance = result.provenance,
          .fields = dump_json(fields)};
}

Document describe(const WatchResult& result) {
  const auto types = [](const std::vector<Port>& ports) {
    std::vector<std::string> texts;
    for (const Port& port : ports) texts.push_back(type_text(port));
    return join(texts, ", ");
  };
  Table table{.columns = {"network", "runtime", "calls", "inputs", "outputs"}};
  Json networks = Json::array();
  for (const auto& [runtime, model, calls, inputs, outputs] : result.networks) {
    table.rows.push_back({model, runtime, std::to_string(calls), types(inputs), types(outputs)});
    networks.push_back({{"runtime", runtime},
                        {"model", model},
                        {"calls", calls},
                        {"inputs", ports_json(inputs)},
                        {"outputs", ports_json(outputs)}});
  }
  Section section{.title = fmt::format("Saved a run on {} in {}", counted(result.samples, "input"), result.folder),
                  .tables = {table}};
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  return {
      .job = "watch",
      .sections = {section},
      .cases = {{result.folder, "watch", Verdict::match, section.title}},
      .provenance = result.provenance,
      .fields = dump_json(
          {{"folder", result.folder}, {"samples", result.samples}, {"networks", networks}, {"notes", result.notes}})};
}

Document describe(const InspectResult& result) {
  const std::string precision(result.precision ? to_string(*result.precision) : "");
  Section section{.title =
                      fmt::format("{}: {}{}", result.model, result.format, precision.empty() ? "" : ", " + precision)};
  Table operators{.columns = {"operator", "nodes"}};
  for (const auto& [op, count] : result.operators) operators.rows.push_back({op, std::to_string(count)});
  for (const Table& table : {port_table("input", result.inputs), port_table("output", result.outputs), operators}) {
    if (!table.rows.empty()) section.tables.push_back(table);
  }
  for (const auto& [key, value] : result.properties) section.facts.push_back({key, value});
  const Json fields = {{"model", result.model},
                       {"format", result.format},
                       {"precision", precision.empty() ? Json() : Json(precision)},
                       {"inputs", ports_json(result.inputs)},
                       {"outputs", ports_json(result.outputs)},
                       {"operators", result.operators},
                       {"properties", result.properties}};
  return {.job = "inspect",
          .sections = {section},
          .cases = {{result.model, "inspect", Verdict::match, section.title}},
          .provenance = result.provenance,
          .fields = dump_json(fields)};
}

Document describe(const BackendsResult& result) {
  Document document{.job = "backends", .provenance = result.provenance};
  Table table{.columns = {"back end", "state", "version", "detail"}};
  Json list = Json::array();
  for (const auto& [name, available, version, detail] : result.backends) {
    table.rows.push_back({name, available ? "ready" : "absent", version, detail});
    list.push_back({{"name", name}, {"available", available}, {"version", version}, {"detail", detail}});
  }
  document.sections = {{.tables = {table}}};
  document.fields = dump_json({{"backends", list}});
  return document;
}

}  // namespace twinrun
