// The default implementations of Session's methods, built on run(). A back end may override them.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "core/arrays.h"
#include "core/fail.h"
#include "twinrun/backend.h"

namespace twinrun {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

std::vector<Tensors> Session::run_all(const std::vector<Tensors>& inputs) {
  std::vector<Tensors> outputs;
  for (const Tensors& each : inputs) outputs.push_back(run(each));
  return outputs;
}

std::function<void()> Session::bind(const Tensors& inputs) {
  return [this, inputs] { run(inputs); };
}

Timing Session::time(const Tensors& inputs, const TimingRequest& request) {
  std::vector<std::function<void()>> steps;
  for (size_t i = 0; i < request.in_flight; ++i) steps.push_back(bind(inputs));
  for (const auto& step : steps) {
    for (const auto start = Clock::now(); seconds_since(start) < request.settle_s;) step();
  }
  std::atomic<size_t> started = 0;
  const auto start = Clock::now();
  const auto loop = [&](const std::function<void()>& step) {
    std::vector<double> times;
    while (started++ < request.most_runs && (times.empty() || seconds_since(start) < request.most_s)) {
      const auto before = Clock::now();
      step();
      const double seconds = seconds_since(before);
      times.push_back(seconds);
    }
    return times;
  };
  std::vector<std::future<std::vector<double>>> others;
  for (size_t i = 1; i < steps.size(); ++i) others.push_back(std::async(std::launch::async, loop, std::cref(steps[i])));
  Timing timing{loop(steps.front())};
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(timing.runs_s));
  timing.wall_s = seconds_since(start);
  return timing;
}

std::vector<LayerTime> Session::profile(const Tensors& /*inputs*/, size_t /*runs*/) { return {}; }

Tensors Session::step(const Tensors& inputs, const std::vector<StateLink>& links) {
  for (const auto& [name, tensor] : inputs) put(held_inputs_, name, copy(tensor));
  Tensors outputs = run(held_inputs_);
  for (const StateLink& link : links) {
    const auto state = std::ranges::find(outputs, link.output, &NamedTensor::name);
    if (state == outputs.end()) fail_runtime("the model gave no output '{}' for its next step", link.output);
    if (state->tensor.size() > 0) put(held_inputs_, link.input, state->tensor);
    outputs.erase(state);
  }
  return outputs;
}

void Session::reset() { held_inputs_.clear(); }

Tensors Session::weights(const Tensors& /*inputs*/, std::optional<size_t> /*index*/) { return {}; }

}  // namespace twinrun
