#include "passes/token_pass.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "execution/footprint.h"
#include "execution/streaming.h"
#include "sequence/distributions.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

// The logits of a batch's prompts stay in memory, for each side and each perturbed run.
constexpr size_t most_batch_bytes = size_t{64} << 20;

void include_other_files(OwnPrecision& own, const TokenModel& model) {
  for (const Runner* part : model.parts()) {
    const OwnPrecision& other = part->own_precision();
    own = {std::max(own.floats, other.floats), std::max(own.weights, other.weights), own.quantized || other.quantized,
           std::max(own.unknown_format, other.unknown_format)};
  }
}

// The facts of the reference, with those that only a test side knows.
ModelConfig common_config(const std::vector<const TokenModel*>& models, std::vector<Port>& source_ports) {
  ModelConfig common = models.front()->config();
  for (const TokenModel* model : models) {
    const ModelConfig& own = model->config();
    if (common.has_encoder != own.has_encoder)
      fail_input("only one of the two models has an encoder. Give the original and an export of that same model");
    for (const auto field :
         {&ModelConfig::vocabulary, &ModelConfig::context, &ModelConfig::start_token, &ModelConfig::image_token}) {
      if (!(common.*field)) common.*field = own.*field;
    }
    if (model->fixed_sizes().any() && own.context) common.context = std::min(common.context, own.context);
    if (source_ports.empty() || !model->is_pytorch()) source_ports = model->source_ports();
  }
  return common;
}

struct JudgedStep {
  Tensors expected;
  Tensors got;    // Empty if a server gave nothing for the step.
  Tensor logits;  // The test side's, for all tokens.
  std::vector<int64_t> listed;
};

// Log-probabilities have no common shift to take out, so even a single one can be judged.
JudgedStep judged_outputs(const Tensors& reference, const Tensors& test) {
  const Tensor* tokens = find(test, listed_tokens);
  if (tokens == nullptr) return {reference, levelled(reference, test), test.front().tensor};
  const std::span<const int64_t> listed = tokens->values<int64_t>();
  if (listed.front() < 0) return {};
  const Tensor& logits = reference.front().tensor;
  return {{{"logits", log_probabilities_of(logits, listed)}},
          {test.front()},
          completed_by(logits, listed, test.front().tensor, item(at(test, "highest"), 0)),
          {listed.begin(), listed.end()}};
}

// A server that takes and gives text needs the tokenizer whose tokens are meant.
ModelOnBackend with_tokenizer(const ModelOnBackend& server, const Sides& sides, const Settings& settings) {
  const auto& reference = sides.front().side;
  const auto folder = reference && !reference->held ? find_tokenizer({reference->place()}, settings) : std::nullopt;
  return server.with(Option{"source", folder.value_or("")})
      .with(Option{"allow_code", settings.allow_code ? "on" : "off"});
}

bool has_pictures(const Prompt& prompt) { return !prompt.pictures.empty(); }

// A failure of the reference is that of every check.
bool succeeds(const std::vector<CheckRun*>& check_runs, const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    for (CheckRun* each : check_runs) each->attempt("", [&] { throw error; });
    return false;
  }
}

// Up to the first end token.
std::vector<int64_t> until_end(std::vector<int64_t> tokens, const ModelConfig& config) {
  const auto end = std::ranges::find_first_of(tokens, config.end_tokens);
  tokens.erase(end == tokens.end() ? end : end + 1, tokens.end());
  return tokens;
}

}  // namespace

Sample FollowedPrompt::sample_of(size_t step) const {
  const std::vector place = {static_cast<double>(index), static_cast<double>(step)};
  return {generation->prompt.name, {{"step", from_doubles(DType::int64, {2}, place)}}};
}

Tensors levelled(const Tensors& reference, Tensors test) {
  test.front().tensor = without_common_shift(reference.front().tensor, test.front().tensor);
  return test;
}

TokenPass::TokenPass(Sides& sides, const CompareOptions& options)
    : options_(options), steps_(options.sequence.steps.value_or(policy::default_steps)), inputs_(sides, options) {
  if (steps_ == 0) fail_input("there is nothing to compare in 0 steps");
  if (const auto& reference = sides.front().side; reference && !sides.front().must_step)
    picker_ = is_streamed(*reference) ? Picker::test : is_large(*reference) ? Picker::draft : Picker::reference;
  for (PendingSide& pending : sides) {
    if (!pending.side) continue;
    // Nothing else runs while the one test side picks.
    if (lets_test_pick() && sides.size() == 2 && !pending.side->graph) pending.side = pending.side->alone();
    require_steppable(*pending.side, options.sequence.state);
    pending.side = for_tokens(*pending.side);
    if (pending.side->backend->capabilities().is_served)
      pending.side = with_tokenizer(*pending.side, sides, options.settings);
  }
  load_sides(sides, options.settings);
  load_models(sides);
  if (!can_run(sides)) return;
  std::vector<const TokenModel*> loaded;
  for (const PendingSide& pending : sides) {
    if (pending.runner && !pending.error) loaded.push_back(&model_of(pending.runner));
  }
  if (loaded.front()->fixed_sizes().any()) picker_ = Picker::reference;
  one_pass_.emplace(model_of(sides.front().runner));
  std::vector<Port> source_ports;
  const ModelConfig config = common_config(loaded, source_ports);
  prompts_ = inputs_.prompts(*sides.front().runner, config, source_ports, steps_);
  listed_ = inputs_.listed(prompts_);
}

void TokenPass::load_models(Sides& sides) {
  for (const PendingSide& pending : sides) {
    for (const auto& runner : {pending.runner, pending.rerun, pending.on_reference}) models_[runner.get()];
  }
  const auto load = [&](const std::shared_ptr<Runner>& runner) {
    std::unique_ptr<TokenModel>& model = models_.at(runner.get());
    if (runner && !model) model = std::make_unique<TokenModel>(runner, options_.sequence.state);
  };
  std::vector<std::future<void>> tasks;
  for (PendingSide& pending : sides) {
    tasks.push_back(std::async(std::launch::async, [&] {
      if (pending.error || !pending.runner) return;
      pending.attempt([&] {
        load(pending.runner);
        include_other_files(pending.own, model_of(pending.runner));
        if (&pending != &sides.front()) load(pending.rerun);
      });
      try {
        if (!pending.error) load(pending.on_reference);
      } catch (const Error& error) {
        pending.on_reference.reset();
        pending.on_reference_error = error.failure();
      }
    }));
  }
  for (auto& task : tasks) task.get();
}

bool TokenPass::has_token_prompts() const {
  return !prompts_.empty() && std::ranges::none_of(prompts_, has_pictures) &&
         (prompts_.front().source.empty() || find(prompts_.front().source, "input_ids") != nullptr);
}

void TokenPass::run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) {
  if (check_runs.empty()) return;
  TokenModel& reference = model_of(check_runs.front()->reference);
  for (const CheckRun* each : check_runs)
    perturbers_.try_emplace(each->perturber.get(), reference, each->perturbs_test ? model_of(each->test) : reference,
                            options_.settings);
  picked_.resize(prompts_.size());
  std::optional<Batch> batch(std::in_place);
  size_t bytes = 0;
  for (size_t index = 0; index < prompts_.size(); ++index) {
    report_progress(options_.settings.progress, "Comparing", index, prompts_.size());
    const bool has_tokens = lets_test_pick() ? let_test_pick(check_runs, prompts_[index], *batch)
                                             : let_reference_pick(check_runs, prompts_[index], *batch);
    if (!has_tokens) return;
    start_following(check_runs, *batch);
    const std::deque<Generation>& made = batch->generations;
    bytes += steps_ * made.back().outputs[0][0].tensor.nbytes();
    picked_.at(index) = made.back().tokens;
    if (made.size() < policy::most_prompts_in_batch && bytes < most_batch_bytes && index + 1 < prompts_.size())
      continue;
    if (lets_test_pick() && !succeeds(check_runs, [&] { add_reference_outputs(check_runs, *batch); })) return;
    add_prompts(check_runs, *batch, index + 1 - made.size(), watcher);
    batch.emplace();
    bytes = 0;
  }
}

std::vector<const Generation*> TokenPass::Batch::rows() const {
  std::vector<const Generation*> found;
  for (const Generation& each : generations) found.push_back(&each);
  return found;
}

bool TokenPass::let_test_pick(const std::vector<CheckRun*>& check_runs, const Prompt& prompt, Batch& batch) {
  const size_t row = batch.generations.size();
  const int64_t vocabulary = model_of(check_runs.front()->reference).config().vocabulary.value_or(INT64_MAX);
  // A side that picks in place of one that has failed may still be following.
  if (batch.last.valid()) batch.last.wait();
  for (CheckRun* each : check_runs) {
    each->attempt("", [&] { batch.generations.push_back(generate(model_of(each->test), prompt, steps_, vocabulary)); });
    if (batch.generations.size() == row) continue;
    batch.followed[{each->test.get(), row}] =
        std::async(std::launch::deferred, [outputs = batch.generations.back().outputs] { return outputs; });
    return true;
  }
  return false;
}

// At fp32 a sound test side picks the reference's tokens, so it drafts them. After one wrong draft, the reference
// steps.
bool TokenPass::let_reference_pick(const std::vector<CheckRun*>& check_runs, const Prompt& prompt, Batch& batch) {
  TokenModel& reference = model_of(check_runs.front()->reference);
  const auto can_draft = [](const CheckRun* each) {
    return each->rule().shown_precision() <= Precision::fp32 && !each->test->side().backend->capabilities().is_served;
  };
  if (!reference.is_pytorch() || reference.config().has_encoder || !has_token_prompts() ||
      !std::ranges::all_of(check_runs, can_draft))
    picker_ = Picker::reference;
  if (picker_ == Picker::draft && !let_test_pick(check_runs, prompt, batch)) return false;
  return succeeds(check_runs, [&] {
    if (picker_ == Picker::draft) {
      if (one_pass_.value().confirm(batch.generations.back())) return;
      picker_ = Picker::reference;
      batch.generations.pop_back();
      std::erase_if(batch.followed, [&](const auto& each) { return each.first.second == batch.generations.size(); });
    }
    batch.generations.push_back(generate(reference, prompt, steps_));
  });
}

PerturbedRuns& TokenPass::runs_of(const CheckRun& check_run, Batch& batch) {
  const Perturber* key = check_run.perturber.get();
  return batch.runs.try_emplace(key, perturbers_.at(key), batch.rows()).first->second;
}

void TokenPass::add_reference_outputs(const std::vector<CheckRun*>& check_runs, Batch& batch) {
  const CheckRun& first = *check_runs.front();
  TokenModel& reference = model_of(first.reference);
  PerturbedRuns& runs = runs_of(first, batch);
  const std::vector<const Generation*> rows = batch.rows();
  std::vector<StepOutputs> outputs;
  if (runs.perturber().runs_plainly()) {
    std::vector<Rounding> roundings(1);
    if (first.yardstick) {
      roundings.push_back(plain_rounding(first.yardstick->conversion()));
    } else if (!first.rule().has_whole_tolerance()) {
      roundings.push_back(rounding_of_run(first.rule().precision, runs.perturber().seed(), 0));
    }
    runs.make(roundings);
    for (size_t row = 0; row < rows.size(); ++row) outputs.push_back(runs.steps_with(row, {}));
  }
  // The perturber keeps an error to itself, and this shows it.
  if (outputs.empty() || outputs.front().empty()) outputs = in_one_pass(reference, rows);
  std::vector<Generation*> generations;
  for (Generation& each : batch.generations) generations.push_back(&each);
  one_pass_.value().add_outputs(generations, outputs);
}

bool TokenPass::steps_otherwise(StepPlace place) {
  return one_pass_.value().steps_otherwise({prompts_.at(place.sequence), picked_.at(place.sequence)}, place.step);
}

void TokenPass::start_following(const std::vector<CheckRun*>& check_runs, Batch& batch) {
  const size_t row = batch.generations.size() - 1;
  for (const CheckRun* each : check_runs) {
    const Runner* test = each->test.get();
    if (each->error || batch.followed.contains({test, row})) continue;
    const auto earlier = batch.followed.find({test, row - 1});
    auto work = [model = &model_of(each->test), generation = &batch.generations.back(), before = batch.last,
                 own = earlier != batch.followed.end() ? earlier->second : decltype(batch.last)()] {
      if (before.valid()) before.wait();
      if (own.valid()) own.get();  // A side that has failed is not asked again.
      return std::move(follow(*model, {.rows = {generation}}).front());
    };
    batch.last = batch.followed[{test, row}] = std::async(std::launch::async, std::move(work));
  }
}

void TokenPass::add_prompts(const std::vector<CheckRun*>& check_runs, Batch& batch, size_t first_index,
                            const PassWatcher& watcher) {
  for (CheckRun* check_run : check_runs) {
    std::vector<FollowedPrompt> prompts;
    check_run->attempt("", [&] {
      for (const Generation& generation : batch.generations) {
        const size_t index = first_index + prompts.size();
        const std::vector<Tensors>& followed = batch.followed.at({check_run->test.get(), prompts.size()}).get();
        const auto noise = std::make_shared<PromptNoise>(runs_of(*check_run, batch), prompts.size());
        add_prompt(*check_run, prompts.emplace_back(index, &generation, followed, noise));
      }
    });
    if (!check_run->error && watcher.on_prompts) watcher.on_prompts(*check_run, prompts);
  }
}

void TokenPass::add_prompt(CheckRun& check_run, FollowedPrompt& prompt) {
  const Generation& generation = *prompt.generation;
  for (size_t step = 0; step < prompt.outputs.size(); ++step) {
    const JudgedStep outputs = judged_outputs(generation.outputs[step], prompt.outputs[step]);
    ++(outputs.got.empty() ? check_run.steps.left_out : check_run.steps.judged);
    if (outputs.got.empty()) continue;
    const StepPlace place{prompt.index, step};
    const bool passed =
        check_run.add_step(place, prompt.sample_of(step), outputs.expected, outputs.got,
                           prompt.noise->at(step, outputs.expected, check_run.rule().precision, outputs.listed));
    prompt.matches &= passed;
    if (check_run.kind() == CheckKind::as_configured)
      figures_[&check_run].add(generation.prompt.name, step, generation.outputs[step].front().tensor, outputs.logits,
                               passed);
    if (!check_run.is_first_wrong(place)) continue;
    check_run.steps.wrong_passes = [this, &check_run, wrong = Generation{generation.prompt, generation.tokens}, step] {
      return pair_of(check_run).passes_of_step({.rows = {&wrong}}, step);
    };
  }
}

TokenPair TokenPass::pair_of(const CheckRun& check_run) {
  return {model_of(check_run.reference), model_of(check_run.test), listed_.seeded};
}

std::vector<SinglePass> TokenPass::single_passes(const CheckRun& check_run) {
  const size_t index = check_run.accumulator.worst_index();
  return pair_of(check_run).passes_through_all({prompts_.at(index), picked_.at(index)});
}

std::vector<SinglePass> TokenPass::passes_to_trace(const CheckRun& check_run) {
  const size_t index = check_run.accumulator.worst_index();
  Generation worst{prompts_.at(index), picked_.at(index)};
  const ModelOnBackend& reference = model_of(check_run.reference).decoder().side();
  // A picture needs all of its tokens.
  if (!is_streamed(reference) || has_pictures(worst.prompt)) return pair_of(check_run).passes_through_all(worst);
  std::vector<int64_t>& start = worst.prompt.tokens;
  const size_t all = start.size() + steps_ - 1;
  const size_t most =
      std::max(tokens_whose_traces_fit(reference, check_run.test->side()), policy::fewest_traced_tokens);
  if (all <= most) return pair_of(check_run).passes_through_all(worst);
  start.resize(std::min(start.size(), steps_ > 1 ? most - 1 : most));
  worst.tokens.resize(most + 1 - start.size());
  worst.prompt.name = fmt::format("{}, cut to {} tokens", worst.prompt.name, most);
  std::vector<SinglePass> passes = pair_of(check_run).passes_through_all(worst);
  for (SinglePass& pass : passes)
    pass.left_out = fmt::format("the memory holds the tensors of only the first {} of {} tokens", most, all);
  return passes;
}

std::optional<GeneratedTexts> TokenPass::free_texts(const CheckRun& check_run, const std::string& prompt) {
  const auto found = std::ranges::find(prompts_, prompt, &Prompt::name);
  const ModelConfig& config = model_of(check_run.reference).config();
  const std::vector<int64_t> ours = until_end(picked_.at(static_cast<size_t>(found - prompts_.begin())), config);
  std::vector<int64_t> theirs;
  try {
    theirs = until_end(generate(model_of(check_run.test), *found, steps_).tokens, config);
  } catch (const Error&) {
    return std::nullopt;  // The texts only illustrate the verdict.
  }
  const auto [left, right] = std::ranges::mismatch(ours, theirs);
  if (left == ours.end() && right == theirs.end()) return std::nullopt;
  return GeneratedTexts{prompt, inputs_.text_of({ours.begin(), left}), inputs_.text_of({left, ours.end()}),
                        inputs_.text_of({right, theirs.end()})};
}

void TokenPass::describe(const CheckRun& check_run, Comparison& comparison) {
  Sequence& sequence = comparison.sequence.emplace(Sequence{.steps = steps_});
  figures_[&check_run].report_to(sequence);
  const bool is_served = check_run.test->side().backend->capabilities().is_served;
  if (check_run.steps.left_out > 0)
    comparison.unreached.push_back(
        {"logits", fmt::format("in {} of {} steps the server gave no log-probabilities, or could not be made to read "
                               "the reference's tokens",
                               check_run.steps.left_out, steps_ * prompts_.size())});
  if (is_served)
    comparison.unreached.push_back(
        {"config",
         "a server shows neither its weights nor settings such as RoPE's, so a fault in them that costs less "
         "than its precision does would pass. Long prompts show more, and comparing its file shows all"});
  if (auto& other = sequence.first_other_token) {
    other->reference_text = inputs_.text_of(std::span(&other->reference, 1));
    other->test_text = inputs_.text_of(std::span(&other->test, 1));
    if (!other->test_text.empty() && !check_run.error && !is_served && !lets_test_pick())
      sequence.texts = free_texts(check_run, other->prompt);
  }
  if (lets_test_pick())
    comparison.notes.emplace_back(
        one_pass_.value().has_stood_in()
            ? "A test side picked the tokens, so that the reference could read them in one pass."
            : "A test side picked the tokens. The reference read them one by one, since one pass does not give its "
              "steps.");
  if (steps_ == 1) comparison.notes.emplace_back("One step reads no cache. A wrong one shows from --steps 2 on.");
  const TokenModel& test = model_of(check_run.test);
  if (test.cannot_be_padded())
    comparison.unreached.push_back(
        {"attention_mask",
         "no batch was run, since padding on the right would enter the state. Run each prompt alone"});
  else if (test.config().pads_right)
    comparison.notes.emplace_back(
        "In a batch, the test side's prompts were padded on the right, as onnxruntime-genai does.");
  if (test.config().image_token && std::ranges::none_of(prompts_, has_pictures))
    comparison.unreached.push_back({"pixel_values", "no prompt had a picture, so the vision encoder never ran"});
  if (test.has_cache() && !test.config().has_encoder && !test.fixed_sizes().reads_one_token)
    comparison.unreached.push_back(
        {"input_ids", "it never had several new tokens on top of a cache, as in a chat's second turn"});
  if (!test.is_pytorch() && test.takes("beam_idx"))
    comparison.unreached.push_back({"beam_idx", "it never reordered the rows, as beam search does"});
  const auto& ours = model_of(check_run.reference).config().start_token;
  const auto& theirs = test.config().start_token;
  if (test.config().has_encoder && ours && theirs && ours != theirs) {
    comparison.notes.push_back(fmt::format(
        "Both decoders started from the token {}, but the test side's config.json has {} as decoder_start_token_id.",
        *ours, *theirs));
  }
}

std::vector<StateLink> TokenPass::state_links(const ModelOnBackend& side) const {
  const DeclaredPorts ports = declared_ports(side);
  return pair_state(names_of(ports.outputs), names_of(ports.inputs), options_.sequence.state);
}

}  // namespace twinrun
