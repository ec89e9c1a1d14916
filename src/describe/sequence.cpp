#include "describe/sequence.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace twinrun {
namespace {

Json optional_figure(const std::optional<double>& value) { return value ? json_number(*value) : Json(); }

// Quoted as in JSON, so that spaces and line breaks can be seen.
std::string token_text(int64_t token, const std::string& text) {
  return text.empty() ? fmt::format("token {}", token) : dump_json(text);
}

}  // namespace

Json json_of(const Sequence& sequence) {
  Json other;
  if (const auto& token = sequence.first_other_token) {
    other = {{"prompt", token->prompt},
             {"step", token->step},
             {"reference", token->reference},
             {"test", token->test},
             {"reference_text", token->reference_text},
             {"test_text", token->test_text},
             {"margin", json_number(token->margin)},
             {"tie", token->tie}};
  }
  Json perplexity;
  if (const auto& both = sequence.perplexity)
    perplexity = {{"reference", json_number(both->reference)}, {"test", json_number(both->test)}};
  Json texts;
  if (const auto& both = sequence.texts)
    texts = {{"prompt", both->prompt}, {"shared", both->shared}, {"reference", both->reference}, {"test", both->test}};
  Json ratios = Json::array();
  for (const double ratio : sequence.noise_ratios) ratios.push_back(json_number(ratio));
  return {{"steps", sequence.steps},
          {"first_wrong_step", sequence.first_wrong_step ? Json(*sequence.first_wrong_step) : Json()},
          {"first_wrong_prompt", sequence.first_wrong_prompt},
          {"first_other_token", other},
          {"kl_mean", optional_figure(sequence.kl_mean)},
          {"kl_p99", optional_figure(sequence.kl_p99)},
          {"top1_agreement", optional_figure(sequence.top1_agreement)},
          {"perplexity", perplexity},
          {"noise_ratios", ratios},
          {"texts", texts}};
}

std::vector<Fact> sequence_facts(const Sequence& sequence) {
  std::vector<Fact> facts;
  if (const auto& token = sequence.first_other_token) {
    facts.push_back(
        {"First", fmt::format("{}, token {}: {} became {} (a margin of {:.2g}, {})", token->prompt, token->step,
                              token_text(token->reference, token->reference_text),
                              token_text(token->test, token->test_text), token->margin,
                              token->tie ? "which rounding explains" : "in a step that rounding does not explain")});
  }
  if (sequence.kl_mean && sequence.kl_p99 && sequence.top1_agreement && sequence.perplexity) {
    facts.push_back(
        {"Tokens",
         fmt::format("KL divergence {:.2g} (99th percentile {:.2g}); the top token agrees in {} of the steps; "
                     "perplexity {:.4g} against the reference's {:.4g}",
                     *sequence.kl_mean, *sequence.kl_p99, percent_text(*sequence.top1_agreement),
                     sequence.perplexity->test, sequence.perplexity->reference)});
  }
  return facts;
}

Table texts_table(const GeneratedTexts& texts) {
  return {.title = fmt::format("What each side writes for {}, from the first token that differs", texts.prompt),
          .columns = {"both", "then the reference", "then the test side"},
          .rows = {{texts.shared, texts.reference, texts.test}}};
}

Figure error_by_step(const Sequence& sequence, std::vector<Zone> zones) {
  Series line{.name = "the worst prompt", .style = "line"};
  Series first{.name = "first wrong step", .style = "points", .stands_out = true};
  for (size_t step = 1; step <= sequence.noise_ratios.size(); ++step) {
    for (Series* series : {&line, &first}) {
      if (series == &first && step != sequence.first_wrong_step) continue;
      series->x.push_back(static_cast<double>(step));
      series->y.push_back(sequence.noise_ratios[step - 1]);
    }
  }
  Chart chart{.x_label = "step",
              .y_label = "error / rounding noise",
              .log_y = true,
              .zones = std::move(zones),
              .series = {line}};
  if (!first.x.empty()) chart.series.push_back(first);
  return {"Error by step", "A jump after the first step points to the state, and a late one to the positions.",
          std::move(chart), "steps"};
}

std::vector<OutputResult> with_one_row_for_the_cache(std::vector<OutputResult> outputs) {
  constexpr std::ptrdiff_t most_rows = 4;
  const auto cache = std::ranges::stable_partition(
      outputs, [](const OutputResult& each) { return !each.name.starts_with("present"); });
  const std::ptrdiff_t count = std::ssize(cache);
  if (count <= most_rows) return outputs;
  OutputResult worst =
      std::ranges::max(cache, {}, [](const OutputResult& each) { return std::pair(each.verdict, each.noise_ratio); });
  worst.name = worst.test_name = fmt::format("present.* (the worst of {}: {})", count, worst.name);
  outputs.erase(cache.begin(), cache.end());
  outputs.push_back(std::move(worst));
  return outputs;
}

}  // namespace twinrun
