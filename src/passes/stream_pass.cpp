#include "passes/stream_pass.h"

#include <algorithm>
#include <future>
#include <set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

// One loaded model on its way through the chunks.
class Streamer {
 public:
  Streamer(std::shared_ptr<Runner> runner, const std::vector<StreamLink>& links, bool hides_state)
      : runner_(std::move(runner)),
        links_(links),
        state_(links),
        holds_state_(runner_->side().holds_state()),
        hides_state_(hides_state) {}

  Tensors feed(const Tensors& chunk) const { return state_.feed(chunk); }

  // Each step runs once, however many checks ask for it.
  const Tensors& outputs_of(size_t step, const Tensors& chunk) {
    if (step == steps_done_) {
      if (steps_done_++ == 0) runner_->reset();
      last_ = std::async(std::launch::deferred, [&] { return advance(chunk); });
    }
    return last_.get();
  }

 private:
  Tensors advance(const Tensors& chunk) {
    if (holds_state_) return runner_->step(runner_->adapted(chunk), {});
    Tensors outputs = runner_->run(feed(chunk));
    state_.take_from(outputs);
    for (const StreamLink& link : links_)
      std::erase_if(outputs, [&](const NamedTensor& each) { return hides_state_ && each.name == link.names.output; });
    return outputs;
  }
  std::shared_ptr<Runner> runner_;
  const std::vector<StreamLink>& links_;
  StreamState state_;
  size_t steps_done_ = 0;
  std::shared_future<Tensors> last_;  // It keeps an error too.
  bool holds_state_;
  bool hides_state_;  // Another side holds its state inside, and so has none to compare.
};

std::vector<StreamLink> stream_links(const Sides& sides, const std::vector<StateLink>& stated) {
  std::vector<StreamLink> links;
  for (const StateLink& names : stated) {
    StreamLink& link = links.emplace_back(StreamLink{names});
    for (const PendingSide& pending : sides) {
      const std::vector<Port> outputs = pending.side ? declared_ports(*pending.side).outputs : std::vector<Port>();
      const auto found = std::ranges::find(outputs, names.output, &Port::name);
      if (found != outputs.end() && !link.place) link.place = found - outputs.begin();
    }
  }
  return links;
}

// The state starts as zeros, for a batch of one, unless the first chunk or --fill gives it.
Samples open_chunks(const Sides& sides, const CompareOptions& options) {
  InputOptions inputs = options.inputs;
  inputs.seeded_samples = options.sequence.steps.value_or(policy::default_steps);
  const std::vector<Signature> signatures = signatures_of(sides);
  for (const StateLink& link : options.sequence.state) {
    std::optional<Port> declared;
    for (const Signature& signature : signatures) {
      const auto found = std::ranges::find(signature.ports, link.input, &Port::name);
      if (found != signature.ports.end()) declared = *found;
    }
    if (!declared && !signatures.empty()) {
      fail_input("--state names the input '{}', and the inputs are {}. It takes OUTPUT=INPUT", link.input,
                 quoted_list(names_of(signatures.front().ports)));
    }
    if (std::ranges::count(inputs.paths, link.input, &InputPath::name) > 0 ||
        (!declared && !inputs.shapes.contains(link.input)))
      continue;
    inputs.fills.try_emplace(link.input, 0);
    if (!declared || !declared->axes || inputs.shapes.contains(link.input)) continue;
    for (const Axis& axis : *declared->axes) inputs.shapes[link.input].push_back(axis.size < 0 ? 1 : axis.size);
  }
  Samples chunks = open_inputs(inputs, signatures, options.settings.seed);
  if (options.sequence.steps > chunks.size())
    chunks.notes.push_back(fmt::format("There are {} only, and so that many steps.", counted(chunks.size(), "chunk")));
  chunks.sources.resize(std::min(chunks.size(), options.sequence.steps.value_or(chunks.size())));
  if (chunks.size() < 2)
    fail_input(
        "one chunk shows nothing of a model's state. Give a folder with one file for each step, or more --steps");
  return chunks;
}

// Of the floats that are no state.
double squares_of(const Tensors& chunk, const std::vector<StreamLink>& links) {
  double squares = 0;
  for (const NamedTensor& each : chunk) {
    const auto feeds_it = [&](const StreamLink& link) { return link.names.input == each.name; };
    if (is_float(each.tensor.dtype()) && std::ranges::none_of(links, feeds_it))
      squares += statistics(each.tensor, each.tensor).reference_squares;
  }
  return squares;
}

}  // namespace

StreamPass::StreamPass(Sides& sides, const CompareOptions& options) : progress_(options.settings.progress) {
  if (options.sequence.max_kl) fail_input("--max-kl is for models that generate tokens, and this one reads a stream");
  load_sides(sides, options.settings);
  links_ = stream_links(sides, options.sequence.state);
  hides_state_ =
      std::ranges::any_of(sides, [](const PendingSide& each) { return each.side && each.side->holds_state(); });
  if (can_run(sides)) chunks_ = open_chunks(sides, options);
}

void StreamPass::run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) {
  if (check_runs.empty()) return;
  std::map<const Runner*, Streamer> streamers;
  std::map<const Perturber*, StreamNoise> noises;
  for (const CheckRun* check_run : check_runs) {
    for (const auto& runner : {check_run->reference, check_run->test})
      streamers.try_emplace(runner.get(), runner, links_, hides_state_);
    noises.try_emplace(check_run->perturber.get(), check_run->perturber, chunks_, links_);
  }
  Streamer& reference = streamers.at(check_runs.front()->reference.get());
  double most_squares = -1;
  for (size_t step = 0; step < chunks_.size(); ++step) {
    report_progress(progress_, "Comparing", step, chunks_.size());
    const Sample chunk = chunks_.at(step);
    last_fed_ = {fmt::format("step {}", step + 1), reference.feed(chunk.tensors)};
    if (const double squares = squares_of(chunk.tensors, links_); step > 0 && squares > most_squares) {
      most_squares = squares;
      loudest_fed_ = last_fed_;
    }
    for (CheckRun* check_run : check_runs) {
      check_run->attempt(fmt::format("step {}: {}", step + 1, chunk.name), [&] {
        const Tensors& expected = reference.outputs_of(step, chunk.tensors);
        check_run->add_step({0, step}, {"the stream", chunk.tensors}, expected,
                            streamers.at(check_run->test.get()).outputs_of(step, chunk.tensors),
                            noises.at(check_run->perturber.get()).at(step, expected, check_run->rule().precision));
      });
      const std::vector<double>& ratios = check_run->steps.ratios;
      if (std::cmp_equal(std::ranges::max_element(ratios) - ratios.begin(), step)) worst_fed_[check_run] = last_fed_;
      if (check_run->is_first_wrong({0, step}))
        check_run->steps.wrong_passes = [passes = passes_on(*check_run, last_fed_)] { return passes; };
    }
    if (watcher.on_inputs) watcher.on_inputs(last_fed_.tensors);
  }
}

std::vector<SinglePass> StreamPass::passes_on(const CheckRun& check_run, const Sample& fed) const {
  if (check_run.reference->side().holds_state() || check_run.test->side().holds_state()) return {};
  Samples samples = one_sample(fed);
  samples.seeded = chunks_.seeded;
  return {{check_run.reference.get(), check_run.test.get(), samples}};
}

std::vector<SinglePass> StreamPass::single_passes(const CheckRun& check_run) {
  std::vector<SinglePass> passes;
  std::set<std::string> names = {""};
  for (const Sample* fed : {&worst_fed_[&check_run], &loudest_fed_, &last_fed_}) {
    if (names.insert(fed->name).second) std::ranges::move(passes_on(check_run, *fed), std::back_inserter(passes));
  }
  return passes;
}

void StreamPass::describe(const CheckRun& /*check_run*/, Comparison& comparison) {
  comparison.sequence = {.steps = chunks_.size()};
}

std::vector<StateLink> StreamPass::state_links(const ModelOnBackend& /*side*/) const {
  std::vector<StateLink> names;
  std::ranges::transform(links_, std::back_inserter(names), &StreamLink::names);
  return names;
}

}  // namespace twinrun
