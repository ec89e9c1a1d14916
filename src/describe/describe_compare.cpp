// Describes the result of compare, locate or diff as a Document.
#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/namesakes.h"
#include "core/text.h"
#include "describe/boxes.h"
#include "describe/checks.h"
#include "describe/compare_figures.h"
#include "describe/compare_json.h"
#include "describe/failure_facts.h"
#include "describe/sequence.h"
#include "describe/stages.h"

namespace twinrun {
namespace {

std::string times(const std::optional<double>& ratio) {
  return ratio && std::isfinite(*ratio) ? ratio_text(*ratio) + " x" : "-";
}

std::string short_number(double value) { return std::isnan(value) ? "-" : fmt::format("{:.2g}", value); }

// To one digit, and never less than it is.
std::string rounded_up(double value) {
  if (!(value > 0) || std::isinf(value)) return short_number(value);
  const double unit = std::pow(10.0, std::floor(std::log10(value)));
  return short_number(std::ceil(value / unit) * unit);
}

std::string extreme_text(const Extreme& extreme) {
  if (std::isnan(extreme.error)) return "-";
  return extreme.error == 0 ? "0" : fmt::format("{:.2g} at {}", extreme.error, shape_text(extreme.index));
}

// Other checks may still fail, so a match says what it is about.
std::string outputs_verdict(const Check& check) {
  if (check.verdict != Verdict::match) return std::string(to_string(check.verdict));
  const bool is_beyond_noise = std::ranges::any_of(
      check.outputs, [](const OutputResult& each) { return each.noise_ratio.value_or(0) > each.noise_limit; });
  return is_beyond_noise ? "the outputs are accepted, though beyond it" : "the outputs match";
}

std::string check_title(const Check& check, const Comparison& comparison) {
  const std::map<std::string, std::string> titles = {{"as_configured", "As configured"},
                                                     {"full_precision", "Again at full precision"},
                                                     {"export", "Both models on " + comparison.reference.name},
                                                     {"other_shapes", "At other sizes"},
                                                     {"boxes", "Decoded from the head"},
                                                     {"own_precision", "The outputs that are fp32 throughout"},
                                                     {"other_inputs", "On other inputs"},
                                                     {"one_pass", "Its steps against its own single pass"},
                                                     {"padded_batch", "In a padded batch, against each prompt alone"}};
  const auto has_bound = [&](std::string_view bound) {
    return std::ranges::count(check.outputs, bound, &OutputResult::bound) > 0;
  };
  std::string against = has_bound("tolerance") ? "the given tolerance" : "";
  if (has_bound("type")) against = fmt::format("the stated bound for {}", to_string(check.precision));
  if (has_bound("measured")) against = fmt::format("measured {} rounding noise", to_string(check.precision));
  return fmt::format("{}{}: {}", titles.at(check.name), against.empty() ? "" : ", against " + against,
                     outputs_verdict(check));
}

Table check_table(const Check& check, const Comparison& comparison) {
  Table table{.title = check_title(check, comparison),
              .columns = {"output", "shape", "error/noise", "largest error", "largest relative", "cosine", "SNR",
                          "out of bounds", "top-1 changes"}};
  for (const OutputResult& output : with_one_row_for_the_cache(check.outputs)) {
    const std::string name = output.name == output.test_name ? output.name : output.name + " = " + output.test_name;
    table.rows.push_back(
        {name, shape_text(output.shape), times(output.noise_ratio), extreme_text(output.max_abs),
         extreme_text(output.max_rel),
         std::isnan(output.cosine) || std::isinf(output.max_abs.error) ? "-" : fmt::format("{:.6f}", output.cosine),
         std::isfinite(output.snr_db) ? fmt::format("{:.0f} dB", output.snr_db) : "-",
         percent_text(output.out_of_bounds),
         output.top1_rows == 0 ? "-" : fmt::format("{} of {}", output.top1_changes, output.top1_rows)});
  }
  return table;
}

Table layer_table(const std::vector<Layer>& layers) {
  Table table{.title = "Layers",
              .columns = {"error is", "error/noise", "own error/noise", "largest error", "relative L2", "layer"}};
  for (const Layer& layer : layers) {
    table.rows.push_back(
        {layer.status == "made" ? "MADE" : layer.status, times(layer.noise_ratio), times(layer.own_noise_ratio),
         short_number(layer.max_abs_error), short_number(layer.relative_l2),
         layer.nodes.empty() ? layer.description : layer.description + " -> " + quoted_list(layer.nodes)});
    table.details.push_back(fmt::format("node: {}\ntensor: {}", layer.node, layer.tensor));
  }
  return table;
}

void add_culprit(std::vector<Fact>& facts, const Culprit& culprit) {
  constexpr size_t most = 12;
  std::vector<std::string> lines = culprit.descriptions;
  if (lines.size() > most) {
    lines.erase(lines.begin() + 2, lines.end() - 2);
    lines.insert(lines.begin() + 2, fmt::format("... {} more", culprit.descriptions.size() - 4));
  }
  for (const std::string& line : {culprit.detail, culprit.third_opinion}) {
    if (!line.empty()) lines.push_back(line);
  }
  facts.push_back({"Culprit", join(lines, "\n")});
  if (!culprit.repro.empty()) facts.push_back({"Repro", culprit.repro});
}

// Whether fix has a repair to try. A mistake in the PyTorch source, or one that shows only over steps, has none.
bool may_be_repaired(const Comparison& comparison) {
  constexpr std::array causes = {"activation",          "output_scale", "output_layout", "output_order",
                                 "input_channel_order", "input_scale",  "input_layout",  "input_order",
                                 "int8_saturation",     "lossy"};
  if (comparison.verdict != Verdict::mismatch || comparison.sequence ||
      !lowercase(comparison.test.model).ends_with(".onnx"))
    return false;
  return std::ranges::any_of(
             comparison.culprits,
             [](const Culprit& each) { return !each.source && each.kind != "call" && each.kind != "drift"; }) ||
         std::ranges::any_of(comparison.causes,
                             [&](const Cause& each) { return std::ranges::count(causes, each.kind) > 0; });
}

std::vector<Fact> findings(const Comparison& comparison, const std::string& job) {
  std::vector<Fact> facts;
  const auto add_once = [&](const std::string& label, const std::string& text) {
    if (!text.empty() && std::ranges::count(facts, text, &Fact::text) == 0) facts.push_back({label, text});
  };
  for (const NotRun& each : comparison.not_run) {
    if (each.waived || comparison.verdict != Verdict::inconclusive) continue;
    // Checks of the same outputs often lack the same thing.
    if (std::ranges::any_of(facts, [&](const Fact& fact) { return fact.text.ends_with(each.reason); })) continue;
    facts.push_back({"Not run", fmt::format("{}: {}", each.check, each.reason)});
    add_once("Try", each.advice);
  }
  // One fault often fails several checks for the same reason, so only the last, most precise check is quoted. A check
  // of the test side against itself says less than one against the reference, and one of the shipped files has its
  // cause.
  constexpr std::array shipped = {"config",  "tokenizer", "chat_template", "stop_tokens",
                                  "pooling", "processor", "labels"};
  const auto rank = [&](const Check& check) {
    return std::tuple(check.verdict == Verdict::mismatch, std::ranges::count(shipped, check.name) == 0,
                      check.name != "one_pass" && check.name != "padded_batch");
  };
  const auto last = std::ranges::max_element(comparison.checks.rbegin(), comparison.checks.rend(), {}, rank);
  if (last != comparison.checks.rend() && last->verdict == Verdict::mismatch) add_once("Differs", last->reason);
  if (comparison.sequence) std::ranges::copy(sequence_facts(*comparison.sequence), std::back_inserter(facts));
  for (const Pattern& pattern : comparison.patterns) add_once("Where", pattern.text);
  for (const Culprit& culprit : comparison.culprits) add_culprit(facts, culprit);
  if (comparison.location) add_once("Locate", comparison.location->reason);
  for (const Cause& cause : comparison.causes) {
    facts.push_back({"Cause", cause.kind + ": " + cause.evidence});
    add_once("Try", cause.advice);
  }
  if (comparison.verdict == Verdict::mismatch && comparison.causes.empty() && comparison.culprits.empty()) {
    const bool names_node = std::ranges::any_of(comparison.checks, [](const Check& check) {
      return (check.name == "nodes" || check.name == "weights") && check.verdict == Verdict::mismatch;
    });
    if (!names_node)
      facts.push_back(
          {"Cause", job == "compare" ? "None was proved. `twinrun locate` looks for the node." : "None was proved."});
  }
  if (comparison.error) std::ranges::copy(failure_facts(*comparison.error), std::back_inserter(facts));
  for (const Check& check : comparison.checks) {
    if (check.name == "nodes" && check.verdict == Verdict::match) add_once("Nodes", check.reason);
    if (check.name == "yardstick" && check.verdict == Verdict::match) add_once("Yardstick", check.reason);
    if (check.name == "weights" && check.verdict == Verdict::match && comparison.verdict != Verdict::mismatch)
      add_once("Weights", check.reason);
  }
  for (const NotRun& each : comparison.not_run) {
    if (each.waived && comparison.verdict == Verdict::match) add_once("Waived", each.reason);
  }
  if (!comparison.checks.empty()) add_once("Scope", comparison.scope_text);
  if (comparison.resolution)
    add_once("Sees",
             *comparison.resolution >= 1
                 ? "In some part of an output, even an error as large as its values might not have shown there."
                 : fmt::format("An error above {} of an output's size, in every sample, would have shown there.",
                               rounded_up(*comparison.resolution)));
  std::vector<std::string> unreached;
  for (const auto& [node, what] : comparison.unreached) unreached.push_back(fmt::format("{}: {}", node, what));
  // A decoder has dozens of cached inputs, and all are empty alike.
  constexpr size_t most_unreached = 6;
  if (const size_t count = unreached.size(); count > most_unreached) {
    unreached.resize(most_unreached);
    unreached.back() = fmt::format("and {} more", count - most_unreached + 1);
  }
  add_once("Unreached", join(unreached, "\n"));
  for (const std::string& note : comparison.notes) add_once("Note", note);
  if (job == "locate" && may_be_repaired(comparison))
    facts.push_back({"Next", "`twinrun fix`, with the same arguments and -o FIXED.onnx, tries to repair the model."});
  return facts;
}

std::string as_lines(const std::string& first, const std::vector<Fact>& facts) {
  std::string text = first;
  for (const Fact& fact : facts) text += fmt::format("\n{}: {}", fact.label, fact.text);
  return text;
}

// What the summary calls the test side and the reference. The two always differ.
std::pair<std::string, std::string> side_names(const Comparison& comparison) {
  // A program's name is its command, which may fill several lines.
  constexpr size_t most_command_bytes = 60;
  const BackendReport& test = comparison.test;
  const BackendReport& reference = comparison.reference;
  if (comparison.stages && std::max(test.name.size(), reference.name.size()) > most_command_bytes)
    return {comparison.verdict == Verdict::inconclusive ? "the app" : "The app", "the reference"};
  const auto name = [&](const BackendReport& side) {
    return test.model != reference.model && !comparison.stages && !side.model.empty()
               ? fmt::format("{} on {}", distinct_name(side.model, {test.model, reference.model}), side.name)
               : side.name;
  };
  if (name(test) != name(reference)) return {name(test), name(reference)};
  return {name(test) + " (the test side)", name(reference) + " (the reference)"};
}

std::string comparison_summary(const Comparison& comparison) {
  const auto [test, reference] = side_names(comparison);
  if (comparison.verdict == Verdict::match)
    return fmt::format("{} gives the answers of {}{}.", test, reference,
                       comparison.not_run.empty() ? "" : ", by the outputs alone");
  if (comparison.verdict == Verdict::error) return fmt::format("{} could not be compared with {}.", test, reference);
  if (comparison.verdict == Verdict::inconclusive)
    return fmt::format("This run cannot tell whether {} gives the answers of {}.", test, reference);
  return fmt::format("{} does not give the answers of {}.", test, reference);
}

// The engine's tables and figures are about the networks alone, and matter only if those differ.
Section section_of_programs(const Comparison& comparison) {
  const AppStages& stages = comparison.stages.value();
  Section section{.verdict = comparison.verdict,
                  .title = comparison.headline,
                  .facts = stage_facts(comparison),
                  .figures = stages.figures};
  for (const Culprit& culprit : comparison.culprits) add_culprit(section.facts, culprit);
  for (const NotRun& each : comparison.not_run) {
    if (each.waived) section.facts.push_back({"Waived", each.reason});
  }
  for (const std::string& note : comparison.notes) section.facts.push_back({"Note", note});
  if (stages.boxes) section.page_tables = box_tables(*stages.boxes, true);
  if (stages.network.verdict == Verdict::match) return section;
  std::ranges::move(figures_of(comparison), std::back_inserter(section.figures));
  for (Table& table : overview_tables(comparison)) {
    table.leads = false;
    section.page_tables.push_back(std::move(table));
  }
  for (const Check& check : comparison.checks) {
    if (!check.outputs.empty()) section.page_tables.push_back(check_table(check, comparison));
  }
  return section;
}

Section section_of_models(const Comparison& comparison, const std::string& job) {
  Section section{.verdict = comparison.verdict,
                  .title = comparison.headline,
                  .facts = findings(comparison, job),
                  .figures = figures_of(comparison)};
  std::vector<Check> checks = comparison.checks;
  std::ranges::stable_sort(checks, std::greater(), &Check::verdict);
  for (const Check& check : checks) {
    if (!check.outputs.empty()) section.tables.push_back(check_table(check, comparison));
    if (!check.boxes) continue;
    if (!check.boxes->worst_frames.scenes.empty())
      section.figures.insert(section.figures.begin(), worst_frames_figure(*check.boxes));
    std::vector<Table> tables = box_tables(*check.boxes, false);
    if (tables.empty()) continue;
    tables.front().title = fmt::format("{}. Boxes: {}", check_title(check, comparison), counts_text(*check.boxes));
    std::ranges::move(tables, std::back_inserter(section.tables));
  }
  if (!comparison.layers.empty()) section.tables.push_back(layer_table(comparison.layers));
  section.page_tables = overview_tables(comparison);
  if (comparison.sequence && comparison.sequence->texts)
    section.page_tables.push_back(texts_table(*comparison.sequence->texts));
  if (!section.page_tables.empty()) std::ranges::copy(section.tables, std::back_inserter(section.page_tables));
  return section;
}

}  // namespace

Document describe(const CompareResult& result) {
  Document document{
      .job = result.job, .verdict = result.verdict, .provenance = result.provenance, .fields = compare_fields(result)};
  for (const Comparison& comparison : result.comparisons) {
    Section section = comparison.stages ? section_of_programs(comparison) : section_of_models(comparison, result.job);
    const std::string model = comparison.test.model.empty() ? result.job : comparison.test.model;
    document.cases.push_back({model, comparison.test.name + " against " + comparison.reference.name, comparison.verdict,
                              as_lines(comparison.headline, section.facts)});
    document.sections.push_back(std::move(section));
    if (!document.error && result.verdict == Verdict::error) document.error = comparison.error;
  }
  if (!result.comparisons.empty())
    document.summary = comparison_summary(*std::ranges::max_element(result.comparisons, {}, &Comparison::verdict));
  for (const std::string& note : result.notes) {
    if (!document.sections.empty()) document.sections.back().facts.push_back({"Note", note});
  }
  return document;
}

}  // namespace twinrun
