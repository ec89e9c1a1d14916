#include "checks/self_checks.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "checks/outputs.h"
#include "core/arrays.h"
#include "core/text.h"
#include "execution/memory_budget.h"
#include "graph/weight_steps.h"
#include "runtime/built_ins.h"
#include "runtime/remote.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

// What kernels for integer weights round the activations to. They give each block of a row a scale of its own, which is
// about as fine as bf16. OpenVINO reports whether it does so. MatMulNBits says whether it allows that, and the runtimes
// that can run a graph as it is written keep to it.
Precision rounding_of_activations(const Runner& runner) {
  const OwnPrecision& own = runner.own_precision();
  if (own.quantized || !is_integer(own.weights)) return own.quantized ? Precision::int8 : Precision::fp64;
  const auto& settings = runner.info().settings;
  if (const auto group = settings.find("DYNAMIC_QUANTIZATION_GROUP_SIZE"); group != settings.end())
    return group->second == "0" ? Precision::fp64 : Precision::bf16;
  const ModelOnBackend& side = runner.side();
  // In its Python worker the runtime adds no noise, and its kernels are still the same.
  const BuiltIn* built_in = find_built_in(side.spec.name);
  const Capabilities capabilities = built_in != nullptr && (is_remote(side.spec) || side.spec.option("version"))
                                        ? built_in->capabilities(side.spec)
                                        : side.backend->capabilities();
  if (capabilities.trace_calls) return Precision::fp64;
  if (!side.graph || capabilities.perturbation != Perturbation::graph_operator) return Precision::int8;
  return graph::lets_kernels_round(*side.graph) ? Precision::bf16 : Precision::fp64;
}

// Two decoders, or the two branches of a merged one, may have been quantized each by itself.
bool has_one_set_of_weights(const TokenModel& test) {
  const auto& first = test.decoder().side().graph;
  const auto& later = test.decoder(1).side().graph;
  if (&test.decoder(1) != &test.decoder()) return first && later && graph::has_weights_of(*later, *first);
  return !first || !test.takes("use_cache_branch") || graph::branches_share_weights(*first);
}

// Both runs read the same weights, so the type that those are stored in allows nothing.
MatchRule rule_against_itself(const MatchRule& rule, const Precisions& precisions, const TokenModel& test) {
  Precision precision = std::max({precisions.reference.floats, precisions.test.floats,
                                  precisions.reference_lowered.value_or(Precision::fp64),
                                  test.decoder().lowered_precision().value_or(Precision::fp64),
                                  rule.criteria.precision.value_or(Precision::fp64)});
  for (const Runner* part : test.parts()) precision = std::max(precision, rounding_of_activations(*part));
  if (is_integer(precisions.test.weights) && !has_one_set_of_weights(test))
    precision = std::max(precision, precisions.test.weights);
  MatchRule own{.precision = std::min(precision, rule.precision), .quantized = rule.quantized, .judges_logits = true};
  own.criteria.tolerance = rule.tolerance_for("logits").value_or(Tolerance{});
  return own;
}

// The first step, counted from 0, at which the logits differ by more than the rule allows.
std::optional<size_t> first_difference(const std::vector<Tensors>& expected, const std::vector<Tensors>& got,
                                       PromptNoise& noise, const MatchRule& rule) {
  for (size_t step = 0; step < std::min(expected.size(), got.size()); ++step) {
    const Tensors logits = {expected[step].front()};
    Noise of_step = noise.at(step, logits, rule.precision);
    if (!judge(logits.front(), levelled(logits, got[step]).front().tensor, of_step, rule, policy::few_noise_runs)
             .passed)
      return step;
  }
  return std::nullopt;
}

std::vector<Tensors> in_one_pass_of(TokenModel& model, const Generation& generation) {
  return in_one_pass(model, std::array{&generation}).front();
}

size_t length_of(const Prompt& prompt) {
  const Tensor* ids = find(prompt.source, "input_ids");
  return ids != nullptr ? ids->size() : prompt.tokens.size();
}

// Whether the model's file allows one row only.
bool takes_one_row(const TokenModel& model) {
  const std::vector<Port> inputs = declared_ports(model.decoder().side()).inputs;
  const auto ids = std::ranges::find(inputs, "input_ids", &Port::name);
  return ids != inputs.end() && ids->axes && !ids->axes->empty() && ids->axes->front().size == 1;
}

CheckRun& add_self_check(ComparisonRun& run, CheckKind kind, const TokenModel& test) {
  const CheckRun& base = run.most_precise_run();
  return run.check_runs.emplace_back(base.reference, base.test, base.perturber,
                                     CheckAccumulator(kind, rule_against_itself(base.rule(), run.precisions, test)));
}

}  // namespace

SelfChecks::SelfChecks(ComparisonRun& run, TokenPass& pass)
    : run_(run),
      pass_(pass),
      against_reference_(run.most_precise_run()),
      reference_(pass.model_of(against_reference_.reference)),
      test_(pass.model_of(against_reference_.test)),
      one_pass_(add_self_check(run, CheckKind::one_pass, test_)),
      batch_(add_self_check(run, CheckKind::padded_batch, test_)) {}

void SelfChecks::add(std::vector<FollowedPrompt>& prompts) {
  const auto is_due = [&](CheckKind kind) { return run_.plan.is_open(kind) && !early_.contains(kind); };
  if (is_due(CheckKind::one_pass)) {
    one_pass_.attempt("", [&] {
      const std::vector<Tensors> passes = single_passes(prompts);
      for (size_t i = 0; i < prompts.size() && is_due(CheckKind::one_pass) && !one_pass_.error; ++i)
        check_one_pass(prompts[i], passes[i]);
    });
  }
  // A wrong cache would fail in a batch too, and say nothing about padding.
  if (is_due(CheckKind::padded_batch) && one_pass_.steps.first_wrong && !early_.contains(CheckKind::one_pass) &&
      !batch_.steps.first_wrong)
    early_[CheckKind::padded_batch] = Unanswered{"The cache is wrong already.", "Mend that, and run again."};
  const size_t rows = takes_one_row(test_) ? 1 : prompts.size();
  for (size_t first = 0; first < prompts.size() && is_due(CheckKind::padded_batch); first += rows)
    batch_.attempt("", [&] { check_batch(std::span(prompts).subspan(first, rows)); });
}

CheckOutcome SelfChecks::outcome_of(CheckKind kind) {
  return early_.contains(kind) ? early_.at(kind)
                               : judge_outputs(run_, kind == CheckKind::one_pass ? one_pass_ : batch_);
}

bool SelfChecks::add_steps(CheckRun& check, const FollowedPrompt& prompt, const std::vector<Tensors>& other) {
  bool passed = true;
  // `other` may have the last steps only.
  const size_t first = prompt.outputs.size() - other.size();
  for (size_t step = first; step < prompt.outputs.size(); ++step) {
    const Tensors logits = {prompt.outputs[step].front()};
    passed &= check.add_step({prompt.index, step}, prompt.sample_of(step), logits,
                             levelled(logits, {other[step - first].front()}),
                             prompt.noise->at(step, logits, check.rule().precision));
  }
  return passed;
}

std::vector<Tensors> SelfChecks::single_passes(std::vector<FollowedPrompt>& prompts) {
  auto passes = std::async(std::launch::async, [&] {
    std::vector<Tensors> found;
    for (const FollowedPrompt& prompt : prompts)
      found.push_back(test_.one_pass(prompt.generation->prompt, prompt.generation->tokens_read()));
    return found;
  });
  // Meanwhile the reference measures the noise that they will be judged by.
  const MatchRule& rule = one_pass_.rule();
  const auto& memory = test_.decoder().side().memory;
  const bool measures = !against_reference_.perturbs_test && !rule.has_whole_tolerance() && reference_.is_pytorch() &&
                        test_.decoder().side().backend->capabilities().loads_file && !(memory && memory->is_short()) &&
                        !pass_.lets_test_pick();
  for (FollowedPrompt& prompt : measures ? std::span(prompts) : std::span<FollowedPrompt>())
    prompt.noise->at(0, {prompt.outputs.front().front()}, rule.precision).add_run();
  return passes.get();
}

void SelfChecks::check_one_pass(FollowedPrompt& prompt, const Tensors& whole) {
  const Generation& generation = *prompt.generation;
  const size_t steps = generation.tokens.size();
  const std::vector<Tensors> at_once = by_step(whole, steps);
  if (at_once.empty()) {
    add_steps(one_pass_, prompt, by_step(whole, 1));
    run_.add_note(
        "The test side gives the logits of the last position only, so only its last step was held against one pass.");
    return;
  }
  const bool had_failed = one_pass_.steps.first_wrong.has_value();
  const bool passed = add_steps(one_pass_, prompt, at_once);
  if (!passed && !had_failed) explain_one_pass(prompt, at_once);
  if (passed && !prompt.matches && !std::exchange(has_doubted_reference_, true) &&
      first_difference(generation.outputs, in_one_pass_of(reference_, generation), *prompt.noise,
                       against_reference_.rule())) {
    run_.add_note(
        "The reference answers otherwise in steps than in one pass, and the test side does not. The reference's cache "
        "may be the wrong one, or the test side may lack what follows the length, as some RoPEs do.");
  }
}

void SelfChecks::explain_one_pass(FollowedPrompt& prompt, const std::vector<Tensors>& at_once) {
  const Generation& generation = *prompt.generation;
  const MatchRule& own = one_pass_.rule();
  PromptNoise& noise = *prompt.noise;
  if (first_difference(at_once, in_one_pass_of(test_, generation), noise, own)) {
    run_.add_cause({CauseKind::nondeterministic, "the test side gives other logits when the same tokens run again",
                    "Look for dropout that is still on, or for sampling inside the model."});
    return;
  }
  const std::vector<Tensors> of_reference = in_one_pass_of(reference_, generation);
  const bool is_shared = first_difference(generation.outputs, of_reference, noise, own).has_value();
  if (is_shared && reference_.is_pytorch() && prompt.matches) {
    early_[CheckKind::one_pass] = Passed{.is_listed = false};
    run_.comparison.notes.emplace_back(
        "In PyTorch too, this model answers otherwise in steps than in one pass, so that was not held against the test "
        "side.");
    return;
  }
  const size_t step = first_difference(prompt.outputs, at_once, noise, own).value_or(0);
  if (step == 0) {
    run_.comparison.notes.emplace_back(
        "The test side's logits for the prompt change when later tokens are in the same pass. Its mask may not be "
        "causal.");
    return;
  }
  // A pass that is wrong itself proves nothing about the steps.
  if (of_reference.empty() || first_difference(of_reference, at_once, noise, against_reference_.rule())) return;
  const std::string evidence =
      fmt::format("from step {} on, the test side answers otherwise than for the same tokens in one pass, {}", step + 1,
                  is_shared ? "and the reference has such a fault too" : "which are right");
  run_.add_cause({CauseKind::cache, evidence,
                  "Look at what depends on the length of the past: the positions of new tokens, the mask, and what is "
                  "stored in the cache for which layer. Export with an example whose past is not empty."});
}

void SelfChecks::check_batch(std::span<FollowedPrompt> prompts) {
  GenerationBatch batch{.with_positions = test_.takes("position_ids")};
  std::vector<size_t> lengths;
  for (const FollowedPrompt& prompt : prompts) {
    batch.rows.push_back(prompt.generation);
    lengths.push_back(length_of(prompt.generation->prompt));
  }
  const auto [shortest, longest] = std::ranges::minmax(lengths);
  const size_t positions = longest + batch.rows.front()->tokens.size() - 1 + policy::least_padding;
  if (shortest == longest && std::cmp_less_equal(positions, reference_.config().context.value_or(INT64_MAX)))
    batch.extra_padding = policy::least_padding;
  std::vector<std::vector<Tensors>> outputs;
  try {
    outputs = follow(test_, batch);
  } catch (const Error& error) {
    if (!error.failure().how.empty()) throw;
    constexpr size_t most_bytes = 200;
    early_[CheckKind::padded_batch] =
        Unanswered{"The test side refuses a padded batch: " + first_line(error.what(), most_bytes),
                   "If you run each prompt alone, --quick accepts that."};
    if (batch_.steps.first_wrong) early_.erase(CheckKind::padded_batch);
    return;
  }
  const bool had_failed = batch_.steps.first_wrong.has_value();
  std::optional<size_t> wrong_row;
  for (size_t row = 0; row < prompts.size(); ++row) {
    if (!add_steps(batch_, prompts[row], outputs[row]) && !wrong_row) wrong_row = row;
  }
  if (had_failed || !wrong_row) return;
  explain_batch(prompts[*wrong_row], batch, *wrong_row);
  // The generations are gone once the batch is, so the passes are made now.
  batch_.steps.wrong_passes = [passes = pass_.pair_of(batch_).passes_of_step(
                                   batch, batch_.steps.first_wrong.value_or(StepPlace()).step)] { return passes; };
}

void SelfChecks::explain_batch(FollowedPrompt& prompt, const GenerationBatch& batch, size_t row) {
  const Generation& generation = *prompt.generation;
  const MatchRule& own = batch_.rule();
  // Without position_ids, a model whose positions are absolute counts the padding in, and so does the original.
  if ((reference_.is_pytorch() || !batch.with_positions) &&
      first_difference(generation.outputs, follow(reference_, batch)[row], *prompt.noise, own) &&
      !first_difference(follow(reference_, batch)[row], follow(test_, batch)[row], *prompt.noise,
                        against_reference_.rule())) {
    early_[CheckKind::padded_batch] = Passed{.is_listed = false};
    run_.comparison.notes.push_back(
        fmt::format("Padding changes the answers of both sides alike{}. Run each prompt alone.",
                    batch.with_positions ? "" : ", as the test side takes no position_ids"));
    return;
  }
  const GenerationBatch unpadded{.rows = std::vector(batch.rows.size(), &generation),
                                 .with_positions = batch.with_positions};
  if (first_difference(prompt.outputs, follow(test_, unpadded)[row], *prompt.noise, own)) return;
  run_.add_cause(
      {CauseKind::padding,
       fmt::format("{} changes when it is padded, and not in a batch without padding", generation.prompt.name),
       "The model does not honour the mask, or counts padding into the positions. Export it with an example "
       "whose mask has zeros, and with position_ids as an input."});
}

}  // namespace twinrun
