#include "comparison/self_checks.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "runtime/built_ins.h"
#include "runtime/remote.h"
#include "sequence/distributions.h"

namespace twinrun {
namespace {

// Kernels for integer weights may round the activations to 8 bits. OpenVINO reports whether it does. MatMulNBits says
// whether it allows that, and the runtimes that can run a graph as it is written keep to it.
bool keeps_float_activations(const Runner& runner) {
  const auto& settings = runner.info().settings;
  if (const auto group = settings.find("DYNAMIC_QUANTIZATION_GROUP_SIZE"); group != settings.end())
    return group->second == "0";
  const ModelOnBackend& side = runner.side();
  // On another machine the runtime adds no noise, and its kernels are still the same.
  const Capabilities capabilities =
      is_remote(side.spec) ? find_built_in(side.spec.name)->capabilities(side.spec) : side.backend->capabilities();
  if (!side.graph || capabilities.perturbation != Perturbation::graph_operator) return false;
  const auto may_round = [](const graph::Node& node) {
    const auto level = node.attributes.find("accuracy_level");
    return node.op == "DequantizeLinear" || node.op == "If" ||
           (level != node.attributes.end() && level->second != "0" && level->second != "1");
  };
  return std::ranges::none_of(side.graph->nodes(), may_round);
}

// Both runs read the same weights, so the type that those are stored in allows nothing.
MatchRule rule_against_itself(const MatchRule& rule, const Precisions& precisions, const TokenModel& test) {
  Precision precision = std::max({precisions.reference.floats, precisions.test.floats,
                                  precisions.reference_lowered.value_or(Precision::fp64),
                                  test.decoder().lowered_precision().value_or(Precision::fp64),
                                  rule.criteria.precision.value_or(Precision::fp64)});
  const bool has_float_encoder = test.encoder() == nullptr || !is_integer(test.encoder()->own_precision().weights);
  // Two decoders may have been converted each by itself.
  if (&test.decoder(1) != &test.decoder() || (!test.is_pytorch() && test.takes("use_cache_branch")))
    precision = std::max(precision, precisions.test.weights);
  if (is_integer(precisions.test.weights) && !(has_float_encoder && keeps_float_activations(test.decoder())))
    precision = std::max(precision, Precision::int8);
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
  const size_t steps = generation.tokens.size();
  return by_step(model.one_pass(generation.prompt, std::span(generation.tokens).first(steps - 1)), steps);
}

size_t length_of(const Prompt& prompt) {
  const Tensor* ids = find(prompt.source, "input_ids");
  return ids != nullptr ? ids->size() : prompt.tokens.size();
}

}  // namespace

Tensors levelled(const Tensors& reference, Tensors test) {
  test.front().tensor = without_common_shift(reference.front().tensor, test.front().tensor);
  return test;
}

Tensors step_inputs(const FollowedPrompt& prompt, size_t step) {
  return {{"step",
           from_doubles(DType::int64, {2}, std::vector{static_cast<double>(prompt.index), static_cast<double>(step)})}};
}

SelfChecks::SelfChecks(ComparisonRun& run, TokenModel& reference, TokenModel& test, const MatchRule& rule)
    : run_(run),
      reference_(reference),
      test_(test),
      against_reference_(rule),
      one_pass_(CheckKind::one_pass, rule_against_itself(rule, run.precisions, test)),
      batch_(CheckKind::padded_batch, rule_against_itself(rule, run.precisions, test)),
      keeps_one_pass_(test.has_cache()),
      keeps_batch_(test.takes(test.config().has_encoder ? "encoder_attention_mask" : "attention_mask")) {}

std::vector<const StepCheck*> SelfChecks::checks() const {
  std::vector<const StepCheck*> kept;
  if (keeps_one_pass_) kept.push_back(&one_pass_);
  if (keeps_batch_) kept.push_back(&batch_);
  return kept;
}

bool SelfChecks::add(StepCheck& check, FollowedPrompt& prompt, const std::vector<Tensors>& other) {
  bool passed = true;
  for (size_t step = 0; step < other.size(); ++step) {
    const Tensors logits = {prompt.outputs[step].front()};
    passed &=
        check.add({prompt.index, step}, prompt.generation->prompt.name, step_inputs(prompt, step), logits,
                  levelled(logits, {other[step].front()}), prompt.noise->at(step, logits, check.rule().precision));
  }
  return passed;
}

void SelfChecks::check_one_pass(FollowedPrompt& prompt) {
  if (!keeps_one_pass_ || prompt.outputs.size() < 2) return;
  const std::vector<Tensors> in_one_pass = in_one_pass_of(test_, *prompt.generation);
  if (in_one_pass.empty()) {
    keeps_one_pass_ = false;
    run_.comparison.notes.emplace_back(
        "The test side gives the logits of the last position only, so its steps were not held against one pass.");
    return;
  }
  const bool had_failed = one_pass_.first_wrong().has_value();
  const bool passed = add(one_pass_, prompt, in_one_pass);
  if (!passed && !had_failed) explain_one_pass(prompt, in_one_pass);
  if (passed && !prompt.matches && !std::exchange(has_doubted_reference_, true) &&
      first_difference(prompt.generation->outputs, in_one_pass_of(reference_, *prompt.generation), *prompt.noise,
                       against_reference_)) {
    run_.comparison.notes.emplace_back(
        "The reference answers otherwise in steps than in one pass, and the test side does not. The reference's cache "
        "may be the wrong one.");
  }
}

void SelfChecks::explain_one_pass(FollowedPrompt& prompt, const std::vector<Tensors>& in_one_pass) {
  const Generation& generation = *prompt.generation;
  const MatchRule& own = one_pass_.rule();
  PromptNoise& noise = *prompt.noise;
  if (first_difference(in_one_pass, in_one_pass_of(test_, generation), noise, own)) {
    run_.add_cause({CauseKind::nondeterministic, "the test side gives other logits when the same tokens run again",
                    "Look for dropout that is still on, or for sampling inside the model."});
    return;
  }
  const std::vector<Tensors> of_reference = in_one_pass_of(reference_, generation);
  const bool is_shared = first_difference(generation.outputs, of_reference, noise, own).has_value();
  if (is_shared && reference_.is_pytorch() && prompt.matches) {
    keeps_one_pass_ = false;
    run_.comparison.notes.emplace_back(
        "In PyTorch too, this model answers otherwise in steps than in one pass, so that was not held against the test "
        "side.");
    return;
  }
  const size_t step = first_difference(prompt.outputs, in_one_pass, noise, own).value_or(0);
  if (step == 0) {
    run_.comparison.notes.emplace_back(
        "The test side's logits for the prompt change when later tokens are in the same pass. Its mask may not be "
        "causal.");
    return;
  }
  // A pass that is wrong itself proves nothing about the steps.
  if (of_reference.empty() || first_difference(of_reference, in_one_pass, noise, against_reference_)) return;
  const std::string evidence =
      fmt::format("from step {} on, the test side answers otherwise than for the same tokens in one pass, {}", step + 1,
                  is_shared ? "and the reference has such a fault too" : "which are right");
  run_.add_cause({CauseKind::cache, evidence,
                  "Look at what depends on the length of the past: the positions of new tokens, the mask, and what is "
                  "stored in the cache for which layer. Export with an example whose past is not empty."});
}

std::optional<GenerationBatch> SelfChecks::check_batch(std::vector<FollowedPrompt>& prompts) {
  GenerationBatch batch{.with_positions = test_.takes("position_ids")};
  std::vector<size_t> lengths;
  for (const FollowedPrompt& prompt : prompts) {
    batch.rows.push_back(prompt.generation);
    lengths.push_back(length_of(prompt.generation->prompt));
  }
  const Prompt& first = batch.rows.front()->prompt;
  const bool can_pad = first.source.empty() || find(first.source, "input_ids") != nullptr;
  // A wrong cache would fail in a batch too, and say nothing about padding.
  if (!keeps_batch_ || !can_pad || (keeps_one_pass_ && one_pass_.first_wrong())) return std::nullopt;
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
    keeps_batch_ = !batch_.accumulator().is_empty();
    run_.comparison.notes.push_back("The test side takes no padded batch, so each prompt ran alone only: " +
                                    first_line(error.what(), most_bytes));
    return std::nullopt;
  }
  const bool had_failed = batch_.first_wrong().has_value();
  std::optional<size_t> wrong_row;
  for (size_t row = 0; row < prompts.size(); ++row) {
    if (!add(batch_, prompts[row], outputs[row]) && !wrong_row) wrong_row = row;
  }
  if (had_failed || !wrong_row) return std::nullopt;
  explain_batch(prompts[*wrong_row], batch, *wrong_row);
  return keeps_batch_ ? std::optional(batch) : std::nullopt;
}

void SelfChecks::explain_batch(FollowedPrompt& prompt, const GenerationBatch& batch, size_t row) {
  const Generation& generation = *prompt.generation;
  const MatchRule& own = batch_.rule();
  // Without position_ids, a model whose positions are absolute counts the padding in, and so does the original.
  if ((reference_.is_pytorch() || !batch.with_positions) &&
      first_difference(generation.outputs, follow(reference_, batch)[row], *prompt.noise, own) &&
      !first_difference(follow(reference_, batch)[row], follow(test_, batch)[row], *prompt.noise, against_reference_)) {
    keeps_batch_ = false;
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
