#include "timing/timed_runs.h"

#include <algorithm>
#include <thread>

#include "core/median.h"
#include "core/progress.h"

namespace twinrun {
namespace {

constexpr double block_s = 0.1;
constexpr size_t most_runs_in_block = 1000;
constexpr size_t fewest_rounds = 10;
constexpr size_t most_rounds = 200;
// The pause before a block. The previous model's threads keep spinning for a while, and the caches still hold its data.
constexpr double settle_s = 0.03;
// A fixed number of iterations is split into blocks of about this length at most, so that none hits the timeout.
constexpr double longest_block_s = 5;
constexpr double default_warmup_s = 0.3;

class InterleavedTimer {
 public:
  InterleavedTimer(const std::vector<TimedModel>& models, const TimingOptions& options)
      : models_(models), options_(options), measurements_(models.size()), usual_s_(models.size()) {}

  std::vector<Measurements> run(const Progress& progress) {
    report_progress(progress, "Warming up");
    for_each_model(0, [&](size_t i) { warm_up(i); });
    const size_t rounds = options_.iterations ? fixed_rounds(*options_.iterations) : most_rounds;
    for (size_t round = 0; round < rounds && (options_.iterations || round == 0 || !is_done()); ++round) {
      report_progress(progress, "Timing", round, options_.iterations ? rounds : 0);
      for_each_model(round, [&](size_t i) { add_block(i, request_for(i, round, rounds)); });
    }
    if (options_.iterations && models_.size() == 1) split_blocks(measurements_.front());
    return measurements_;
  }

 private:
  // The number of rounds for a fixed number of iterations. Each block starts with cold caches, so few are used: a
  // single model gets only as many as the timeout requires.
  size_t fixed_rounds(size_t iterations) const {
    const auto by_time =
        static_cast<size_t>(static_cast<double>(iterations) * std::ranges::max(usual_s_) / longest_block_s) + 1;
    const size_t by_interleaving =
        models_.size() == 1
            ? 1
            : std::min(fewest_rounds, iterations / (options_.in_flight > 1 ? 4 * options_.in_flight : 1));
    return std::min(iterations, std::max(by_time, by_interleaving));
  }

  // Regroups the runs into as many blocks as a confidence interval needs.
  static void split_blocks(Measurements& measurements) {
    if (measurements.error) return;
    const std::vector<double> runs = measurements.runs_s();
    const double wall_s = measurements.wall_s();
    measurements.blocks.assign(std::min(runs.size(), fewest_rounds),
                               {.peak_bytes = measurements.blocks.back().peak_bytes});
    measurements.blocks.front().wall_s = wall_s;
    for (size_t i = 0; i < runs.size(); ++i)
      measurements.blocks[i * measurements.blocks.size() / runs.size()].runs_s.push_back(runs[i]);
  }

  // Every other round goes backwards, so that a steady drift favours none.
  void for_each_model(size_t round, const std::function<void(size_t)>& action) {
    for (size_t place = 0; place < models_.size(); ++place) {
      const size_t i = round % 2 == 0 ? place : models_.size() - 1 - place;
      try {
        if (!measurements_[i].error) action(i);
      } catch (const Error& error) {
        if (error.failure().kind == ErrorKind::input) throw;
        measurements_[i].error = error.failure();
      }
    }
  }

  Timing time(size_t i, const TimingRequest& request) const {
    return models_[i].runner->time(models_[i].inputs, request);
  }

  void warm_up(size_t i) {
    usual_s_[i] = measurements_[i].first_run_s = time(i, {}).runs_s.front();
    if (options_.warmup == 0) return;
    const TimingRequest usual = {
        .most_runs = 100 * most_runs_in_block, .most_s = default_warmup_s, .in_flight = options_.in_flight};
    usual_s_[i] = median(
        time(i, options_.warmup ? TimingRequest{.most_runs = *options_.warmup, .in_flight = options_.in_flight} : usual)
            .runs_s);
  }

  TimingRequest request_for(size_t i, size_t round, size_t rounds) const {
    TimingRequest request{.most_runs = most_runs_in_block, .most_s = block_s, .in_flight = options_.in_flight};
    // The last runs of a block overlap with fewer others and so are faster. The block must be long enough that they do
    // not matter.
    if (options_.in_flight > 1) request.most_s = std::max(2 * block_s, 8 * usual_s_[i]);
    if (options_.iterations)
      request = {.most_runs = (*options_.iterations + round) / rounds, .in_flight = options_.in_flight};
    if (models_.size() == 1) return request;
    if (options_.warmup || usual_s_[i] > block_s) {
      std::this_thread::sleep_for(std::chrono::duration<double>(settle_s));
    } else {
      request.settle_s = settle_s;
    }
    return request;
  }

  void add_block(size_t i, const TimingRequest& request) {
    const Timing& block = measurements_[i].blocks.emplace_back(time(i, request));
    measurements_[i].costs_s.push_back(
        options_.in_flight == 1 ? median(block.runs_s) : block.wall_s / static_cast<double>(block.runs_s.size()));
  }

  bool is_done() const {
    // A median is precise enough when its relative margin is no wider than this.
    constexpr double tight = 0.01;
    const auto is_tight = [](const Measurements& measurements) {
      return measurements.error ||
             (measurements.blocks.size() >= fewest_rounds && measurements.median_s().margin() <= tight);
    };
    return std::ranges::all_of(measurements_, is_tight) ||
           std::ranges::any_of(measurements_, [&](const Measurements& measurements) {
             return !measurements.error && measurements.wall_s() >= options_.time_limit_s;
           });
  }

  const std::vector<TimedModel>& models_;
  const TimingOptions& options_;
  std::vector<Measurements> measurements_;
  std::vector<double> usual_s_;
};

Estimate estimate_within(double value, const Interval& interval) {
  return {value, std::isnan(interval.low) ? NAN : std::min(interval.low, value),
          std::isnan(interval.high) ? NAN : std::max(interval.high, value)};
}

}  // namespace

std::vector<double> Measurements::runs_s() const {
  std::vector<double> all;
  for (const Timing& block : blocks) all.insert(all.end(), block.runs_s.begin(), block.runs_s.end());
  return all;
}

double Measurements::wall_s() const {
  double sum = 0;
  for (const Timing& block : blocks) sum += block.wall_s;
  return sum;
}

// Consecutive runs are correlated through the machine's load and clock speed, so the interval treats only the blocks as
// independent.
Estimate Measurements::median_s() const {
  std::vector<double> medians;
  for (const Timing& block : blocks) medians.push_back(median(block.runs_s));
  return estimate_within(median(runs_s()), median_interval(medians));
}

std::vector<Measurements> time_interleaved(const std::vector<TimedModel>& models, const TimingOptions& options,
                                           const Progress& progress) {
  return InterleavedTimer(models, options).run(progress);
}

Estimate relative_speed(const Measurements& first, const Measurements& other) {
  std::vector<double> ratios;
  for (size_t round = 0; round < std::min(first.costs_s.size(), other.costs_s.size()); ++round)
    ratios.push_back(first.costs_s[round] / other.costs_s[round]);
  return estimate_within(median(ratios), median_interval(ratios));
}

bool is_significant(const Estimate& speed) {
  // Two processes that run the same model can differ persistently by about this factor, because of their memory layout.
  constexpr double least = 1.03;
  return speed.low > least || speed.high < 1 / least;
}

}  // namespace twinrun
