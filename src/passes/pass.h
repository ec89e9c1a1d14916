// What is run in a comparison: samples, tokens, a stream, or tensors that were saved. The checks do not know which.
#pragma once

#include "passes/check_run.h"
#include "passes/pass_kind.h"

namespace twinrun {

class TextCodec;

struct FollowedPrompt;

// What other checks want to see while a pass runs. Both may be empty.
struct PassWatcher {
  std::function<void(const Tensors& inputs)> on_inputs;
  // Some prompts, after the test side of that check has followed the reference through them.
  std::function<void(const CheckRun&, std::vector<FollowedPrompt>&)> on_prompts;
};

class Pass {
 public:
  virtual ~Pass() = default;

  virtual PassKind kind() const = 0;
  // What a result counts: the samples, the prompts or the chunks.
  virtual const Samples& samples() const = 0;
  // Gives each check both sides' outputs at every sample or step, with their noise. A model that several checks share
  // runs once. A runtime's failure goes into the checks that it hits. A pass can be run again, for other checks.
  virtual void run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) = 0;
  // Single passes that together go through all of the check's two models. If a side hides its state, there
  // is at most the one that starts with none.
  virtual std::vector<SinglePass> single_passes(const CheckRun& check_run) = 0;
  // The same, short enough for all their inner tensors to be held.
  virtual std::vector<SinglePass> passes_to_trace(const CheckRun& check_run) { return single_passes(check_run); }
  // Adds what only this kind of pass knows about a check that has run, such as the figures of a sequence.
  virtual void describe(const CheckRun& check_run, Comparison& comparison) = 0;
  // The tokenizer that has made its inputs, if that is the one in this folder. Another would take seconds to load.
  virtual TextCodec* codec_of(const fs::path& /*folder*/) { return nullptr; }
  // Which outputs of a side feed which of its inputs in the next step.
  virtual std::vector<StateLink> state_links(const ModelOnBackend& side) const = 0;
};

// Loads the sides, and opens the inputs that the options describe, or else takes `samples`. The sides and the options
// must outlive the pass. A side that cannot be loaded keeps its error.
std::unique_ptr<Pass> open_pass(Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples,
                                bool are_seeded);

}  // namespace twinrun
