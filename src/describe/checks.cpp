#include "describe/checks.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/text.h"
#include "twinrun/boxes_result.h"

namespace twinrun {
namespace {

constexpr size_t most_reading_bars = 12;
constexpr size_t most_finding_bytes = 240;

std::string subject_of(const std::string& check) {
  const std::map<std::string, std::string> subjects = {{"as_configured", "the outputs"},
                                                       {"full_precision", "the outputs, at full precision"},
                                                       {"export", "the outputs, on one runtime"},
                                                       {"own_precision", "the outputs that are fp32"},
                                                       {"other_inputs", "the outputs, on other inputs"},
                                                       {"other_shapes", "the outputs, at other sizes"},
                                                       {"one_pass", "the steps, against one pass"},
                                                       {"padded_batch", "the outputs, in a padded batch"},
                                                       {"classical", "the classifiers' structure"},
                                                       {"boxes", "the decoded boxes"},
                                                       {"divergence", "the tokens' probabilities"},
                                                       {"nodes", "each layer by itself"},
                                                       {"yardstick", "the size of the outputs' error"},
                                                       {"weights", "the stored weights"}};
  return subjects.contains(check) ? subjects.at(check) : "what ships beside the weights";
}

Table verdict_table(const Comparison& comparison) {
  struct Row {
    Verdict rank;
    std::string check, verdict, finding;
  };
  std::vector<Row> rows;
  for (const Check& check : comparison.checks) {
    // A check of the shipped files has a cause of its own name, which says more than its reason.
    const auto cause = std::ranges::find(comparison.causes, check.name, &Cause::kind);
    const bool has_cause = check.verdict == Verdict::mismatch && cause != comparison.causes.end();
    const std::string verdict(to_string(check.verdict));
    rows.push_back({check.verdict, check.name, check.verdict == Verdict::match ? verdict : uppercase(verdict),
                    has_cause ? cause->evidence : check.reason});
  }
  for (const NotRun& each : comparison.not_run) {
    if (std::ranges::count(rows, each.check, &Row::check) > 0) continue;
    const bool decides = !each.waived && comparison.verdict == Verdict::inconclusive;
    rows.push_back({decides ? Verdict::inconclusive : Verdict::match, each.check,
                    decides       ? "INCONCLUSIVE"
                    : each.waived ? "waived"
                                  : "no answer",
                    each.reason});
  }
  std::ranges::stable_sort(rows, std::greater(), &Row::rank);
  Table table{.title = "The checks",
              .columns = {"check", "verdict", "it looks at", "finding"},
              .leads = is_decided_beyond_outputs(comparison)};
  for (const Row& row : rows) {
    table.rows.push_back({row.check, row.verdict, subject_of(row.check), first_line(row.finding, most_finding_bytes)});
    table.details.push_back(table.rows.back().back() == row.finding ? "" : row.finding);
  }
  return table;
}

bool has_size(const CheckReading& reading) { return reading.limit > 0 && std::isfinite(reading.value); }

Table fault_table(const Check& check) {
  Table table{.title = check.name == "weights" ? "The weights that are at fault" : "The layers that are at fault",
              .columns = {"layer", "error/rounding", "limit", "what is wrong"}};
  for (const CheckReading& each : check.readings) {
    if (each.fault.empty()) continue;
    table.rows.push_back({each.name, has_size(each) ? ratio_text(each.value) + " x" : "-",
                          has_size(each) ? fmt::format("{:g} x", each.limit) : "-", each.fault});
  }
  return table;
}

// The faults come first, and then what is nearest to its limit.
Bars reading_bars(const Check& check, bool are_layers) {
  std::vector<CheckReading> readings = check.readings;
  for (CheckReading& each : readings) each.value = std::isnan(each.value) ? INFINITY : each.value;
  std::ranges::stable_sort(readings, std::greater(), [](const CheckReading& each) {
    return std::pair(!each.fault.empty(), has_size(each) ? each.value / each.limit : INFINITY);
  });
  readings.resize(std::min(readings.size(), most_reading_bars));
  Bars bars{.unit = are_layers ? "log scale" : "", .log = are_layers};
  for (const CheckReading& each : readings) {
    const bool is_beyond = each.value > each.limit;
    const std::string size = !std::isfinite(each.value)   ? "no bound fits"
                             : check.name == "divergence" ? fmt::format("{:.3g}", each.value)
                                                          : ratio_text(each.value) + " x";
    const char* remark = !each.fault.empty() ? ", at fault"
                         : !is_beyond        ? ""
                         : are_layers        ? ", not blamed"
                                             : ", too much";
    bars.bars.push_back({.label = each.name,
                         .value = each.value,
                         .text = size + remark,
                         .stands_out = are_layers ? !each.fault.empty() : is_beyond,
                         .zones = {{"within the limit", 0, each.limit}}});
  }
  return bars;
}

}  // namespace

bool is_decided_beyond_outputs(const Comparison& comparison) {
  if (comparison.verdict == Verdict::match || comparison.verdict == Verdict::error) return false;
  return std::ranges::none_of(comparison.checks, [&](const Check& check) {
    return (check.boxes && check.boxes->verdict == comparison.verdict) ||
           (check.verdict == comparison.verdict &&
            std::ranges::count(check.outputs, comparison.verdict, &OutputResult::verdict) > 0);
  });
}

std::vector<Table> overview_tables(const Comparison& comparison) {
  std::vector<Table> tables = {verdict_table(comparison)};
  if (comparison.verdict == Verdict::error || (tables.front().rows.size() < 2 && !tables.front().leads)) return {};
  for (const Check& check : comparison.checks) tables.push_back(fault_table(check));
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::optional<Figure> reading_figure(const Check& check) {
  if (std::ranges::all_of(check.readings,
                          [](const CheckReading& each) { return each.value == 0 && each.fault.empty(); }))
    return std::nullopt;
  if (check.name == "yardstick")
    return Figure{"Error against a plain conversion",
                  "The worst output's error, as a multiple of what plain rounding costs the reference. Past the limit "
                  "it proves neither a match nor a fault.",
                  reading_bars(check, false), check.name};
  if (check.name == "divergence")
    return Figure{"Divergence against its limit", "The mean over all steps, in nats.", reading_bars(check, false),
                  check.name};
  Bars bars = reading_bars(check, true);
  std::string caption = check.name == "weights"
                            ? "The layers whose stored weights differ, as a multiple of their rounding."
                            : "Each layer on the inputs that it really had, as a multiple of its own rounding.";
  if (bars.bars.size() < check.readings.size())
    caption += fmt::format(" These are the worst {} of {}.", bars.bars.size(), check.readings.size());
  if (std::ranges::any_of(check.readings,
                          [](const CheckReading& each) { return !each.fault.empty() && each.value <= each.limit; }))
    caption += " A fault that this measure does not show lies within the limit; the table says what it is.";
  return Figure{check.name == "weights" ? "The weights against their limit" : "The layers against their limits",
                caption, std::move(bars), check.name};
}

}  // namespace twinrun
