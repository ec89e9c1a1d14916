// Describes the result of eval as a Document.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/score_figures.h"
#include "describe/scores.h"
#include "describe/variants.h"
#include "twinrun/eval_result.h"

namespace twinrun {
namespace {

constexpr size_t most_shown = 5;

Json optional_class(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

void add_run(Json& entry, const BackendRun& run) {
  entry["backend"] = json_of(run.backend);
  entry["mcnemar"] =
      run.mcnemar
          ? Json{{"lost", run.mcnemar->lost}, {"gained", run.mcnemar->gained}, {"p_value", run.mcnemar->p_value}}
          : Json();
  if (const auto& variant = run.variant)
    entry["variant"] = {{"bytes", variant->bytes},
                        {"ms_per_sample", variant->ms_per_sample},
                        {"low", json_number(variant->low)},
                        {"high", json_number(variant->high)}};
  entry["flips"] = entry["confusion"] = Json::array();
  for (const Flip& flip : run.flips) {
    entry["flips"].push_back({{"sample", flip.sample},
                              {"agreement", flip.agreement},
                              {"label", optional_class(flip.label)},
                              {"first", optional_class(flip.first)},
                              {"predicted", optional_class(flip.predicted)}});
    if (!flip.text.empty()) entry["flips"].back()["text"] = flip.text;
  }
  for (const auto& [sample, text] : run.transcripts)
    entry["transcripts"].push_back({{"sample", sample}, {"text", text}});
  for (const auto& [label, predicted, count] : run.confusion) entry["confusion"].push_back({label, predicted, count});
}

std::string flips_text(const Scores& scores, const BackendRun& run) {
  std::vector<std::string> lines = {fmt::format("{} on {}", counted(run.flips.size(), "sample"), scores.name)};
  if (const auto& test = run.mcnemar)
    lines.front() +=
        fmt::format(": {} became wrong and {} right; McNemar's p = {:.2g}", test->lost, test->gained, test->p_value);
  for (const Flip& flip : std::span(run.flips).first(std::min(run.flips.size(), most_shown)))
    lines.push_back(flip_text(scores, flip));
  return join(lines, "\n");
}

std::string confusion_text(const Scores& scores, std::vector<Confusion> cells) {
  std::erase_if(cells, [](const Confusion& cell) { return cell.label == cell.predicted; });
  std::ranges::stable_sort(cells, std::greater(), &Confusion::count);
  cells.resize(std::min(cells.size(), most_shown));
  std::vector<std::string> parts;
  for (const Confusion& cell : cells)
    parts.push_back(
        fmt::format("{} as {} ({})", class_text(scores, cell.label), class_text(scores, cell.predicted), cell.count));
  return join(parts, ", ");
}

Document describe_shard(const EvalResult& result) {
  const std::string title =
      fmt::format("shard {}/{} has run {}. twinrun report merges the shards' JSON, and scores them",
                  result.shard->index, result.shard->count, counted(result.samples, "sample"));
  return {.job = "eval",
          .sections = {{.title = title}},
          .provenance = result.provenance,
          .fields = dump_json({{"shard", json_of(*result.shard)},
                               {"samples", result.samples},
                               {"resumed", result.resumed},
                               {"seconds", result.seconds},
                               {"notes", result.notes},
                               {"saved", Json::parse(result.saved)}})};
}

}  // namespace

Document describe(const EvalResult& result) {
  if (result.shard) return describe_shard(result);
  Document document = score_document(result);
  document.job = "eval";
  Section& section = document.sections.front();
  section.title = fmt::format(
      "{} on {}{}{}", result.task, counted(result.samples, "sample"), result.has_labels ? "" : " without labels",
      result.skipped.empty() ? "" : fmt::format("; {} more could not be read", result.skipped.size()));
  std::ranges::move(sample_figures(result), std::back_inserter(section.figures));
  const bool has_variants = result.runs.front().variant.has_value();
  if (has_variants) {
    if (section.page_tables.empty()) section.page_tables = section.tables;
    section.tables = {variant_table(result)};
    section.page_tables.insert(section.page_tables.begin(), section.tables.front());
    section.figures.insert(section.figures.begin(), accuracy_against_time(result));
  }
  std::vector<Fact> facts;
  Json json = json_of(result);
  for (size_t i = 0; i < result.runs.size(); ++i) {
    add_run(json["results"][i], result.runs[i]);
    if (!result.runs[i].flips.empty() && !has_variants)
      facts.push_back({"Flipped", flips_text(result.results[i], result.runs[i])});
  }
  if (const std::string text = confusion_text(result.results.back(), result.runs.back().confusion); !text.empty())
    facts.push_back({"Confused", fmt::format("most often on {}: {}", result.results.back().name, text)});
  if (!result.skipped.empty())
    facts.push_back({"Skipped", fmt::format("{}; the first: {}", counted(result.skipped.size(), "sample"),
                                            result.skipped.front().reason)});
  if (result.resumed > 0) facts.push_back({"Resumed", counted(result.resumed, "sample") + " from the interrupted run"});
  section.facts.insert(std::ranges::find(section.facts, "Note", &Fact::label), facts.begin(), facts.end());
  json.update({{"task", result.task},
               {"has_labels", result.has_labels},
               {"resumed", result.resumed},
               {"seconds", result.seconds},
               {"skipped", Json::array()}});
  for (const auto& [sample, reason] : result.skipped)
    json["skipped"].push_back({{"sample", sample}, {"reason", reason}});
  add_failures(document, json, result.protocol, result.failures);
  document.fields = dump_json(json);
  return document;
}

}  // namespace twinrun
