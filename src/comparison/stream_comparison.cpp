#include "comparison/stream_comparison.h"

#include <algorithm>

#include "comparison/step_check.h"
#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "sequence/state.h"
#include "sequence/stream.h"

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
        hides_state_(hides_state) {
    runner_->reset();
  }

  Tensors feed(const Tensors& chunk) const { return state_.feed(chunk); }

  Tensors step(const Tensors& chunk) {
    if (holds_state_) return runner_->step(runner_->adapted(chunk), {});
    Tensors outputs = runner_->run(feed(chunk));
    state_.take_from(outputs);
    for (const StreamLink& link : links_)
      std::erase_if(outputs, [&](const NamedTensor& each) { return hides_state_ && each.name == link.names.output; });
    return outputs;
  }

  const ModelOnBackend& side() const { return runner_->side(); }

 private:
  std::shared_ptr<Runner> runner_;
  const std::vector<StreamLink>& links_;
  StreamState state_;
  bool holds_state_;
  bool hides_state_;  // Another side holds its state inside, and so has none to compare.
};

struct StreamCheck {
  ComparisonRun* run;
  Streamer test;
  std::shared_ptr<StreamNoise> noise;
  StepCheck check;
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

void run_chunks(Streamer& reference, std::deque<StreamCheck>& checks, const Samples& chunks, const Progress& progress) {
  for (size_t step = 0; step < chunks.size(); ++step) {
    report_progress(progress, "Comparing", step, chunks.size());
    const Sample chunk = chunks.at(step);
    const Sample fed{fmt::format("step {}", step + 1), reference.feed(chunk.tensors)};
    const Tensors expected = reference.step(chunk.tensors);
    for (auto& [run, test, noise, check] : checks) {
      if (run->comparison.error) continue;
      try {
        const bool passed = check.add({0, step}, "the stream", chunk.tensors, expected, test.step(chunk.tensors),
                                      noise->at(step, expected, check.rule().precision));
        if (!test.side().graph || reference.side().holds_state()) continue;
        if (!passed && run->wrong_passes.empty()) run->wrong_passes = {{reference.side(), test.side(), fed}};
        if (step + 1 == chunks.size()) run->whole_passes = {{reference.side(), test.side(), fed}};
      } catch (const Error& error) {
        if (error.failure().kind == ErrorKind::input) throw;
        run->comparison.error = error.failure();
        run->comparison.error->message += fmt::format(" (step {}: {})", step + 1, chunk.name);
      }
    }
  }
}

}  // namespace

ComparisonSet compare_streams(Sides sides, const CompareOptions& options) {
  const Settings& settings = options.settings;
  if (options.sequence.max_kl) fail_input("--max-kl is for models that generate tokens, and this one reads a stream");
  report_progress(settings.progress, "Loading");
  for (PendingSide& pending : sides) pending.load();
  PendingSide& reference = sides.front();
  reference.prefer_full_precision();
  ComparisonSet set{.runs = begin_runs(sides), .files = hash_files(files_of(sides))};
  const std::vector<StreamLink> links = stream_links(sides, options.sequence.state);
  const bool hides_state =
      std::ranges::any_of(sides, [](const PendingSide& each) { return each.side && each.side->holds_state(); });
  Samples chunks;
  std::deque<StreamCheck> checks;
  for (size_t i = 1; i < sides.size(); ++i) {
    ComparisonRun& run = set.runs[i - 1];
    if (run.comparison.error) continue;
    const PendingSide& test = sides[i];
    Precisions& precisions = run.precisions = precisions_of(reference, test);
    const ModelOnBackend& original = reference.runner->side();
    const ModelOnBackend& subject =
        needs_noise_of_test_model(precisions, test.runner->side()) ? test.runner->side() : original;
    const auto noise =
        std::make_shared<StreamNoise>(std::make_shared<Perturber>(original, subject, settings), chunks, links);
    if (test.rerun)
      checks.push_back({&run,
                        {test.rerun, links, hides_state},
                        noise,
                        {CheckKind::full_precision, precisions.rerun_rule(options.criteria)}});
    checks.push_back({&run,
                      {test.runner, links, hides_state},
                      noise,
                      {CheckKind::as_configured, precisions.rule(options.criteria, precisions.test_lowered)}});
  }
  if (!checks.empty()) {
    chunks = open_chunks(sides, options);
    Streamer streamer(reference.runner, links, hides_state);
    reference.attempt([&] { run_chunks(streamer, checks, chunks, settings.progress); });
  }
  for (ComparisonRun& run : set.runs) {
    std::vector<const StepCheck*> own;
    std::string obstacle;
    for (const StreamCheck& each : checks) {
      if (each.run != &run) continue;
      own.push_back(&each.check);
      obstacle = each.noise->obstacle();
    }
    if (!run.comparison.error) run.comparison.error = reference.error;
    if (!own.empty()) run.comparison.sequence = {.steps = chunks.size()};
    const bool has_nodes = !own.empty() && own.front()->rule().shown_precision() > Precision::fp32 && !options.quick;
    if (!has_nodes && !options.layers) run.whole_passes.clear();
    conclude_steps(run, own, obstacle, options.criteria, 1);
  }
  set.samples = chunks;
  return set;
}

}  // namespace twinrun
