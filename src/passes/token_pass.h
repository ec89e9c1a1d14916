// Runs models that generate tokens. All sides read the same tokens, and each keeps its own state.
#pragma once

#include "passes/one_pass_steps.h"
#include "passes/pass.h"
#include "passes/prompt_inputs.h"
#include "passes/step_noise.h"
#include "passes/step_passes.h"
#include "passes/token_figures.h"

namespace twinrun {

// One prompt, after a test side has followed the reference through it.
struct FollowedPrompt {
  size_t index = 0;
  const Generation* generation = nullptr;
  std::vector<Tensors> outputs;  // The test side's, for each step.
  std::shared_ptr<PromptNoise> noise;
  bool matches = true;

  // Has the prompt's name, and stands for the inputs of a step: it differs from one prompt and one step to the next.
  Sample sample_of(size_t step) const;
};

// The outputs without the part of the logits' error that changes no probability.
Tensors levelled(const Tensors& reference, Tensors test);

class TokenPass : public Pass {
 public:
  TokenPass(Sides& sides, const CompareOptions& options);

  PassKind kind() const override { return PassKind::tokens; }
  const Samples& samples() const override { return listed_; }
  void run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) override;
  std::vector<SinglePass> single_passes(const CheckRun& check_run) override;
  std::vector<SinglePass> passes_to_trace(const CheckRun& check_run) override;
  void describe(const CheckRun& check_run, Comparison& comparison) override;
  std::vector<StateLink> state_links(const ModelOnBackend& side) const override;
  TextCodec* codec_of(const fs::path& folder) override { return inputs_.codec_of(folder); }

  // The whole model whose decoder a side's runner holds.
  TokenModel& model_of(const std::shared_ptr<Runner>& runner) { return *models_.at(runner.get()); }
  size_t steps() const { return steps_; }
  // The reference picks the tokens, unless it is streamed. A test side then does, and the reference makes one pass.
  bool lets_test_pick() const { return picker_ == Picker::test; }
  // Whether the reference has made one pass in place of steps, and gives other logits at that place token by token.
  bool steps_otherwise(StepPlace place);
  // Whether the prompts are tokens, which can be padded, and have neither sound nor pictures.
  bool has_token_prompts() const;
  TokenPair pair_of(const CheckRun& check_run);

 private:
  // Whose tokens all sides read. With `draft` they are a test side's, as long as the reference confirms them.
  enum class Picker { reference, draft, test };

  // Prompts that have been continued. The test sides follow in turn, while the next prompt is.
  struct Batch {
    std::deque<Generation> generations;
    std::map<std::pair<const Runner*, size_t>, std::shared_future<std::vector<Tensors>>> followed;
    std::shared_future<std::vector<Tensors>> last;
    std::map<const Perturber*, PerturbedRuns> runs;

    std::vector<const Generation*> rows() const;
  };

  // Returns false if no test side is left that can.
  bool let_test_pick(const std::vector<CheckRun*>& check_runs, const Prompt& prompt, Batch& batch);
  bool let_reference_pick(const std::vector<CheckRun*>& check_runs, const Prompt& prompt, Batch& batch);
  void add_reference_outputs(const std::vector<CheckRun*>& check_runs, Batch& batch);
  PerturbedRuns& runs_of(const CheckRun& check_run, Batch& batch);
  void start_following(const std::vector<CheckRun*>& check_runs, Batch& batch);
  void load_models(Sides& sides);
  void add_prompts(const std::vector<CheckRun*>& check_runs, Batch& batch, size_t first_index,
                   const PassWatcher& watcher);
  void add_prompt(CheckRun& check_run, FollowedPrompt& prompt);
  // What each side writes when it picks its own tokens. Nothing if that is the same.
  std::optional<GeneratedTexts> free_texts(const CheckRun& check_run, const std::string& prompt);

  const CompareOptions& options_;
  size_t steps_;
  PromptInputs inputs_;
  std::map<const Runner*, std::unique_ptr<TokenModel>> models_;
  std::map<const Perturber*, TokenPerturber> perturbers_;
  std::vector<Prompt> prompts_;
  Samples listed_;
  std::map<const CheckRun*, TokenFigures> figures_;
  std::vector<std::vector<int64_t>> picked_;  // The tokens of each prompt's steps.
  Picker picker_ = Picker::reference;
  std::optional<OnePassSteps> one_pass_;  // Once the reference is loaded.
};

}  // namespace twinrun
