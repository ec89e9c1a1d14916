#include "comparison/token_comparison.h"

#include <algorithm>
#include <future>

#include "comparison/prompt_inputs.h"
#include "comparison/self_checks.h"
#include "comparison/token_figures.h"
#include "core/fail.h"
#include "core/progress.h"
#include "data/provenance.h"
#include "model/folder.h"

namespace twinrun {
namespace {

// The logits of a batch's prompts stay in memory, for each side and each perturbed run.
constexpr size_t most_batch_bytes = size_t{64} << 20;

void include_other_files(OwnPrecision& own, const TokenModel& model) {
  for (const Runner* part : {model.encoder(), &model.decoder(1)}) {
    if (part == nullptr) continue;
    const OwnPrecision& other = part->own_precision();
    own = {std::max(own.floats, other.floats), std::max(own.weights, other.weights), own.quantized || other.quantized};
  }
}

MatchRule for_logits(MatchRule rule) {
  rule.judges_logits = true;
  return rule;
}

// A side with all its files loaded.
struct LoadedSide {
  std::optional<TokenModel> model;
  std::optional<TokenModel> rerun;
};

// One test side against the reference.
class TokenComparison {
 public:
  TokenComparison(ComparisonRun& run, TokenModel& reference, TokenModel& test, TokenModel* rerun,
                  std::shared_ptr<TokenPerturber> perturber, const CompareOptions& options)
      : run_(run),
        reference_(reference),
        test_(test),
        precise_(rerun != nullptr ? *rerun : test),
        options_(options),
        perturber_(std::move(perturber)),
        configured_(CheckKind::as_configured,
                    for_logits(run.precisions.rule(options.criteria, run.precisions.test_lowered))),
        again_(CheckKind::full_precision, for_logits(run.precisions.rerun_rule(options.criteria))),
        self_(run, reference, precise_, precise_check().rule()) {}

  void add(const std::deque<Generation>& generations, size_t first_index) {
    if (run_.comparison.error) return;
    try {
      std::vector<FollowedPrompt> prompts;
      for (const Generation& generation : generations)
        prompts.push_back(add_prompt(generation, first_index + prompts.size()));
      const auto batch = self_.check_batch(prompts);
      if (const auto& wrong = self_.batch_check().first_wrong(); batch && wrong && !wrong_)
        wrong_passes_ = passes_for(*batch, wrong->step);
    } catch (const Error& error) {
      if (error.failure().kind == ErrorKind::input) throw;
      run_.comparison.error = error.failure();
    }
  }

  void finish(size_t steps, size_t prompts, PromptInputs& inputs) {
    Comparison& comparison = run_.comparison;
    Sequence& sequence = comparison.sequence.emplace(Sequence{.steps = steps});
    figures_.report_to(sequence);
    if (auto& other = sequence.first_other_token) {
      other->reference_text = inputs.text_of(other->reference);
      other->test_text = inputs.text_of(other->test);
    }
    const auto divergence = check_divergence(sequence, options_.sequence.max_kl, configured_.rule().shown_precision());
    if (divergence && (!wrong_ || options_.sequence.max_kl)) comparison.checks.push_back(*divergence);
    if (steps == 1) comparison.notes.emplace_back("One step reads no cache. A wrong one shows from --steps 2 on.");
    std::vector<const StepCheck*> checks = {&precise_check()};
    if (&precise_ != &test_) checks.push_back(&configured_);
    std::ranges::copy(self_.checks(), std::back_inserter(checks));
    conclude_steps(run_, checks, perturber_->obstacle(), options_.criteria, prompts);
    if (comparison.error) return;
    if (wrong_) wrong_passes_ = passes_for({.rows = {&wrong_->first}}, wrong_->second);
    run_.wrong_passes = std::move(wrong_passes_);
    const bool has_nodes = precise_check().rule().shown_precision() > Precision::fp32 && !options_.quick;
    if (has_nodes && !test_.decoder().side().graph)
      comparison.notes.push_back(unchecked_nodes_note("the test model is not ONNX."));
    if (first_ && (has_nodes || options_.layers)) run_.whole_passes = passes_for({.rows = {&*first_}}, steps - 1, true);
    // What reads the cache, which may be a file or a branch of its own, is idle in one pass.
    if (first_ && has_nodes && steps > 1 && test_.has_cache() && !run_.whole_passes.empty())
      run_.whole_passes.push_back(decoder_pass({.rows = {&*first_}}, steps - 1, false));
    add_limits();
  }

 private:
  StepCheck& precise_check() { return &precise_ == &test_ ? configured_ : again_; }

  void add_limits() {
    Comparison& comparison = run_.comparison;
    if (test_.has_cache() && !test_.config().has_encoder)
      comparison.unreached.push_back(
          {"input_ids", "it never had several new tokens on top of a cache, as in a chat's second turn"});
    if (!test_.is_pytorch() && test_.takes("beam_idx"))
      comparison.unreached.push_back({"beam_idx", "it never reordered the rows, as beam search does"});
    const auto& ours = reference_.config().start_token;
    const auto& theirs = test_.config().start_token;
    if (test_.config().has_encoder && ours && theirs && ours != theirs) {
      comparison.notes.push_back(fmt::format(
          "Both decoders started from the token {}, but the test side's config.json has {} as decoder_start_token_id.",
          *ours, *theirs));
    }
  }

  FollowedPrompt add_prompt(const Generation& generation, size_t index) {
    FollowedPrompt prompt{.index = index,
                          .generation = &generation,
                          .noise = std::make_unique<PromptNoise>(*perturber_, generation.prompt, generation.tokens)};
    if (!first_) first_ = {generation.prompt, generation.tokens};
    add_steps(prompt, test_, configured_);
    if (&precise_ != &test_) add_steps(prompt, precise_, again_);
    self_.check_one_pass(prompt);
    return prompt;
  }

  void add_steps(FollowedPrompt& prompt, TokenModel& model, StepCheck& check) {
    const Generation& generation = *prompt.generation;
    prompt.outputs = std::move(follow(model, {.rows = {&generation}}).front());
    prompt.matches = true;
    for (size_t step = 0; step < prompt.outputs.size(); ++step) {
      const Tensors& expected = generation.outputs[step];
      const bool passed =
          check.add({prompt.index, step}, generation.prompt.name, step_inputs(prompt, step), expected,
                    levelled(expected, prompt.outputs[step]), prompt.noise->at(step, expected, check.rule().precision));
      if (&check == &configured_)
        figures_.add(generation.prompt.name, step, expected.front().tensor, prompt.outputs[step].front().tensor,
                     passed);
      if (!passed && (!wrong_ || step < wrong_->second)) wrong_ = {{generation.prompt, generation.tokens}, step};
      prompt.matches &= passed;
    }
  }

  SinglePass decoder_pass(const GenerationBatch& batch, size_t step, bool in_one_pass) {
    StepFeed feed = feed_of_step(reference_, test_, batch, step, in_one_pass);
    const std::string name = in_one_pass ? batch.rows.front()->prompt.name : fmt::format("step {}", step + 1);
    return {reference_.decoder(feed.first).side(), test_.decoder(feed.first).side(), {name, std::move(feed.inputs)}};
  }

  // The encoder's pass, that of the step, and that of the step before, which wrote the cache that it reads.
  std::vector<SinglePass> passes_for(const GenerationBatch& batch, size_t step, bool in_one_pass = false) {
    std::vector<SinglePass> passes;
    if (!test_.decoder().side().graph) return passes;
    if (reference_.encoder() != nullptr && test_.encoder() != nullptr) {
      const TokenBatch tokens(batch.prompts(), reference_.config().pad_token, batch.extra_padding);
      passes.push_back(
          {reference_.encoder()->side(), test_.encoder()->side(), {"the encoder's pass", test_.encoder_feed(tokens)}});
    }
    passes.push_back(decoder_pass(batch, step, in_one_pass));
    if (!in_one_pass && step > 0) passes.push_back(decoder_pass(batch, step - 1, false));
    return passes;
  }

  ComparisonRun& run_;
  TokenModel& reference_;
  TokenModel& test_;
  TokenModel& precise_;
  const CompareOptions& options_;
  std::shared_ptr<TokenPerturber> perturber_;
  StepCheck configured_;
  StepCheck again_;
  SelfChecks self_;
  TokenFigures figures_;
  // These two keep no outputs.
  std::optional<Generation> first_;
  std::optional<std::pair<Generation, size_t>> wrong_;  // With its first wrong step.
  std::vector<SinglePass> wrong_passes_;
};

std::deque<LoadedSide> load_token_models(Sides& sides, const CompareOptions& options) {
  std::deque<LoadedSide> loaded(sides.size());
  std::vector<std::future<void>> tasks;
  for (size_t i = 0; i < sides.size(); ++i) {
    tasks.push_back(std::async(std::launch::async, [&pending = sides[i], &each = loaded[i], &options, i] {
      if (pending.side) pending.side = for_tokens(*pending.side);
      pending.load();
      if (i == 0) pending.prefer_full_precision();
      pending.attempt([&] {
        if (pending.error) return;
        each.model.emplace(pending.runner, options.sequence.state);
        if (pending.rerun && i > 0) each.rerun.emplace(pending.rerun, options.sequence.state);
      });
    }));
  }
  for (auto& task : tasks) task.get();
  return loaded;
}

std::vector<fs::path> files_with_parts(const Sides& sides) {
  std::vector<fs::path> files = files_of(sides);
  for (const PendingSide& pending : sides) {
    if (!pending.side) continue;
    for (const auto& part : {encoder_beside(pending.side->model), later_decoder_beside(pending.side->model)}) {
      if (part) files.push_back(*part);
    }
  }
  return files;
}

// The facts of the reference, with those that only a test side knows.
ModelConfig common_config(const std::deque<LoadedSide>& loaded, std::vector<Port>& source_ports) {
  std::optional<ModelConfig> common;
  for (const LoadedSide& side : loaded) {
    if (!side.model) continue;
    const ModelConfig& own = side.model->config();
    if (!common) common = own;
    if (common->has_encoder != own.has_encoder)
      fail_input("only one of the two models has an encoder. Give the original and an export of that same model");
    for (const auto field : {&ModelConfig::vocabulary, &ModelConfig::context, &ModelConfig::start_token}) {
      if (!((*common).*field)) (*common).*field = own.*field;
    }
    if (source_ports.empty() || !side.model->is_pytorch()) source_ports = side.model->source_ports();
  }
  return common.value_or(ModelConfig{});
}

void run_prompts(TokenModel& reference, const std::vector<Prompt>& prompts, size_t steps,
                 std::deque<TokenComparison>& comparisons, const Progress& progress) {
  std::deque<Generation> batch;
  size_t bytes = 0;
  for (size_t index = 0; index < prompts.size(); ++index) {
    report_progress(progress, "Comparing", index, prompts.size());
    bytes += steps * batch.emplace_back(generate(reference, prompts[index], steps)).outputs[0][0].tensor.nbytes();
    if (batch.size() < policy::most_prompts_in_batch && bytes < most_batch_bytes && index + 1 < prompts.size())
      continue;
    for (TokenComparison& comparison : comparisons) comparison.add(batch, index + 1 - batch.size());
    batch.clear();
    bytes = 0;
  }
}

}  // namespace

ComparisonSet compare_tokens(Sides sides, const CompareOptions& options) {
  const Settings& settings = options.settings;
  const size_t steps = options.sequence.steps.value_or(policy::default_steps);
  if (steps == 0) fail_input("there is nothing to compare in 0 steps");
  PromptInputs inputs(sides, options);
  auto hashes = std::async(std::launch::async, hash_files, files_with_parts(sides));
  report_progress(settings.progress, "Loading");
  std::deque<LoadedSide> loaded = load_token_models(sides, options);

  ComparisonSet set{.runs = begin_runs(sides)};
  std::deque<TokenComparison> comparisons;
  std::optional<TokenModel>& reference = loaded.front().model;
  const auto of_reference = reference ? std::make_shared<TokenPerturber>(*reference, *reference, settings) : nullptr;
  for (size_t i = 1; i < sides.size(); ++i) {
    ComparisonRun& run = set.runs[i - 1];
    auto& [test, rerun] = loaded[i];
    if (!reference || !test || run.comparison.error) {
      conclude_steps(run, {}, "", options.criteria, 0);
      continue;
    }
    run.precisions = precisions_of(sides.front(), sides[i]);
    include_other_files(run.precisions.reference, *reference);
    include_other_files(run.precisions.test, *test);
    const bool perturbs_test = needs_noise_of_test_model(run.precisions, test->decoder().side());
    comparisons.emplace_back(
        run, *reference, *test, rerun ? &*rerun : nullptr,
        perturbs_test ? std::make_shared<TokenPerturber>(*reference, *test, settings) : of_reference, options);
  }
  if (reference && !comparisons.empty()) {
    std::vector<Port> source_ports;
    const ModelConfig config = common_config(loaded, source_ports);
    const std::vector<Prompt> prompts = inputs.prompts(reference->decoder(), config, source_ports, steps);
    set.samples = inputs.listed(prompts);
    sides.front().attempt([&] { run_prompts(*reference, prompts, steps, comparisons, settings.progress); });
    for (ComparisonRun& run : set.runs) {
      if (!run.comparison.error) run.comparison.error = sides.front().error;
    }
    for (TokenComparison& comparison : comparisons) comparison.finish(steps, prompts.size(), inputs);
  }
  set.files = hashes.get();
  return set;
}

}  // namespace twinrun
