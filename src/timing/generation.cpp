#include "timing/generation.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/median.h"
#include "core/progress.h"
#include "core/text.h"
#include "sequence/distributions.h"
#include "sequence/token_model.h"

namespace twinrun {
namespace {

constexpr size_t most_timed_prompts = 4;

// One candidate's rounds. In each it continues every prompt.
class Writer {
 public:
  Writer(LoadedCandidate& candidate, const std::vector<Prompt>& prompts, size_t steps)
      : candidate_(candidate), prompts_(prompts), steps_(steps) {}

  void take_turn(bool counts) {
    Measurements& measurements = candidate_.measurements;
    if (measurements.error) return;
    try {
      const auto [first_s, later_s] = write_all();
      const double run_s = first_s + later_s;
      if (measurements.first_run_s == 0) measurements.first_run_s = run_s;
      if (!counts) return;
      measurements.blocks.push_back({.runs_s = {run_s}, .wall_s = run_s});
      measurements.costs_s.push_back(run_s);
      first_token_ms_.push_back(1000 * first_s);
      tokens_per_s_.push_back(static_cast<double>(steps_ - 1) / later_s);
      candidate_.entry.generation = {prompts_.size(), steps_, estimate_of(first_token_ms_), estimate_of(tokens_per_s_)};
    } catch (const Error& error) {
      if (error.failure().kind == ErrorKind::input) throw;
      measurements.error = error.failure();
    }
  }

  bool is_precise() const {
    constexpr size_t fewest_for_precision = 10;
    constexpr double tight = 0.01;
    const auto& speed = candidate_.entry.generation;
    return candidate_.measurements.error ||
           (first_token_ms_.size() >= fewest_for_precision && speed->first_token_ms.margin() <= tight &&
            speed->tokens_per_s.margin() <= tight);
  }
  double timed_s() const { return candidate_.measurements.wall_s() * static_cast<double>(prompts_.size()); }

 private:
  static Estimate estimate_of(const std::vector<double>& values) {
    const Interval interval = median_interval(values);
    return {median(values), interval.low, interval.high};
  }

  // The mean seconds until the first token, and from there until the last.
  std::array<double, 2> write_all() {
    using Clock = std::chrono::steady_clock;
    if (!model_) model_.emplace(candidate_.runner);
    std::chrono::duration<double> first{};
    std::chrono::duration<double> later{};
    for (const Prompt& prompt : prompts_) {
      const auto start = Clock::now();
      int64_t token = top_token(model_->start({prompt}).front().tensor);
      const auto answered = Clock::now();
      for (size_t step = 1; step < steps_; ++step) token = top_token(model_->next({token}).front().tensor);
      first += answered - start;
      later += Clock::now() - answered;
    }
    const auto count = static_cast<double>(prompts_.size());
    return {first.count() / count, later.count() / count};
  }

  LoadedCandidate& candidate_;
  const std::vector<Prompt>& prompts_;
  size_t steps_;
  std::optional<TokenModel> model_;
  std::vector<double> first_token_ms_;
  std::vector<double> tokens_per_s_;
};

}  // namespace

void check_generation_options(const BenchOptions& options) {
  if (options.prompts.empty()) {
    if (options.steps) fail_input("--steps counts the tokens that follow a prompt. Give --prompts");
    return;
  }
  if (options.steps && *options.steps < 2) fail_input("--steps is {}; tokens a second need 2 or more", *options.steps);
  if (!options.inputs.paths.empty() || !options.inputs.samples.empty() || !options.config.empty())
    fail_input("both --prompts and --inputs or a configuration give the inputs. Leave one out");
  if (!options.batches.empty() || options.in_flight > 1 || options.profile)
    fail_input("--prompts times one prompt after the other. Leave out --batch, --in-flight and --profile");
}

GenerationTimer::GenerationTimer(std::vector<LoadedCandidate>& candidates, const BenchOptions& options,
                                 std::vector<std::string>& notes)
    : options_(options), steps_(options.steps.value_or(default_generation_steps)) {
  std::vector<PromptSource> sources = read_prompts(options.prompts);
  if (sources.size() > most_timed_prompts) {
    notes.push_back(fmt::format("The first {} of {} prompts were timed.", most_timed_prompts, sources.size()));
    sources.resize(most_timed_prompts);
  }
  std::vector<ModelOnBackend> sides;
  std::vector<fs::path> models;
  ModelConfig config;
  for (const LoadedCandidate& each : candidates) {
    models.push_back(sides.emplace_back(each.runner->side()).place());
    if (sides.back().backend->capabilities().is_served)
      fail_input(
          "{} is asked anew for each token, so its speed would not be that of its users. Time it with a load tester",
          sides.back().label);
    if (!config.vocabulary) config = model_config(*each.runner);
  }
  TextCodec codec(require_tokenizer(models, options.settings), options.settings, sides);
  size_t tokens = 0;
  for (const PromptSource& source : sources) {
    const Prompt& prompt = prompts_.emplace_back(make_prompt(source, codec, config, steps_));
    const Tensor* read = find(prompt.source, "input_ids");
    tokens += read != nullptr ? read->size() : prompt.tokens.size();
  }
  const std::string given =
      sources.front().sound.empty()
          ? fmt::format("{} with {} in all", counted(prompts_.size(), "prompt"), counted(tokens, "token"))
          : counted(prompts_.size(), "recording");
  for (LoadedCandidate& each : candidates) {
    each.samples = {Tensors()};
    each.entry.inputs = fmt::format("{}, for {} steps", given, steps_);
  }
}

void GenerationTimer::time(std::vector<LoadedCandidate>& candidates, const Progress& progress) const {
  constexpr size_t most_generation_rounds = 200;
  // The threads of the entry before spin for about this long.
  constexpr std::chrono::milliseconds pause(30);
  std::vector<Writer> writers;
  for (LoadedCandidate& each : candidates) writers.emplace_back(each, prompts_, steps_);
  report_progress(progress, "Warming up");
  for (size_t round = 0; round <= options_.warmup.value_or(0); ++round) {
    for (Writer& writer : writers) writer.take_turn(false);
  }
  const auto is_late = [&](const Writer& writer) { return writer.timed_s() >= options_.time_limit_s; };
  for (size_t round = 0; round < options_.iterations.value_or(most_generation_rounds); ++round) {
    report_progress(progress, "Timing", round, options_.iterations.value_or(0));
    // Every other round goes backwards, so that a steady drift favours none.
    for (size_t place = 0; place < writers.size(); ++place) {
      if (writers.size() > 1) std::this_thread::sleep_for(pause);
      writers[round % 2 == 0 ? place : writers.size() - 1 - place].take_turn(true);
    }
    if (!options_.iterations &&
        (std::ranges::all_of(writers, &Writer::is_precise) || std::ranges::any_of(writers, is_late)))
      break;
  }
}

}  // namespace twinrun
