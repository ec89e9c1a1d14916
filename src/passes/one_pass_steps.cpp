#include "passes/one_pass_steps.h"

#include <algorithm>
#include <deque>

#include "metrics/statistics.h"
#include "sequence/distributions.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

bool are_alike(const Tensors& one, const Tensors& other) {
  const Statistics found = statistics(one.front().tensor, other.front().tensor);
  return found.nonfinite_unequal == 0 && found.relative_l2() <= policy::most_error_by_batching;
}

// The generation cut to a half of its length, to a quarter, and so on down to its prompt. Wherever a model changes with
// the length, one of these is at least half way there, and together they cost no more than two passes.
std::vector<Generation> shorter_forms_of(const Generation& generation) {
  std::vector<Generation> found;
  const ptrdiff_t shortest = std::ssize(generation.prompt.tokens);
  for (ptrdiff_t length = shortest + std::ssize(generation.tokens_read()); length > shortest;) {
    length = std::max(length / 2, shortest);
    found.push_back(
        {generation.prompt, {generation.tokens.begin(), generation.tokens.begin() + length - shortest + 1}});
  }
  return found;
}

}  // namespace

// The first of the two steps reads what a pass has stored, and the second what a step has. What a cache gets wrong
// depends on the length and not on the words, so no shorter prompt is tried after a longer one.
bool OnePassSteps::cache_agrees(const Generation& generation) {
  constexpr size_t cached_steps = 2;
  if (has_other_cache_ || !reference_.has_cache() || generation.prompt.tokens.size() <= longest_tried_)
    return !has_other_cache_;
  longest_tried_ = generation.prompt.tokens.size();
  const auto skipped = std::max<ptrdiff_t>(std::ssize(generation.tokens) - 1 - ptrdiff_t{cached_steps}, 0);
  Generation end{generation.prompt, {generation.tokens.begin() + skipped, generation.tokens.end()}};
  std::copy_n(generation.tokens.begin(), skipped, std::back_inserter(end.prompt.tokens));
  has_other_cache_ = !std::ranges::equal(follow(reference_, {.rows = {&end}}).front(),
                                         std::span(generation.outputs).subspan(skipped), are_alike);
  return !has_other_cache_;
}

void OnePassSteps::hold_to_steps(std::span<Generation* const> generations) {
  if (std::ranges::any_of(generations, [](const Generation* each) { return each->outputs.empty(); })) return;
  const Generation& longest =
      *std::ranges::max(generations, {}, [](const Generation* each) { return each->prompt.tokens.size(); });
  if (longest.tokens.size() > 1 && !cache_agrees(longest)) return;
  std::deque<Generation> shorter;
  std::vector<const Generation*> listed;
  std::vector<Generation*> wholes;
  for (Generation* each : generations) {
    for (Generation& form : shorter_forms_of(*each)) listed.push_back(&shorter.emplace_back(std::move(form)));
    wholes.resize(listed.size(), each);
  }
  const std::vector<StepOutputs> passes = listed.empty() ? std::vector<StepOutputs>() : in_one_pass(reference_, listed);
  for (Generation* each : generations) each->is_one_pass = true;
  for (size_t i = 0; i < passes.size(); ++i) {
    const auto same_steps = std::span(wholes[i]->outputs).first(listed[i]->tokens.size());
    wholes[i]->is_one_pass &= std::ranges::equal(passes[i], same_steps, are_alike);
  }
  has_stood_in_ |= std::ranges::any_of(generations, &Generation::is_one_pass);
}

void OnePassSteps::add_outputs(std::span<Generation* const> generations, const std::vector<StepOutputs>& passes) {
  for (size_t row = 0; row < generations.size(); ++row) generations[row]->outputs = passes.at(row);
  hold_to_steps(generations);
  for (Generation* each : generations) {
    if (!each->is_one_pass) each->outputs = follow(reference_, {.rows = {each}}).front();
  }
}

bool OnePassSteps::confirm(Generation& draft) {
  draft.outputs = in_one_pass(reference_, std::array{&std::as_const(draft)}).front();
  const auto pick = [](const Tensors& step) { return top_token(step.front().tensor); };
  if (std::ranges::equal(draft.outputs, draft.tokens, {}, pick)) hold_to_steps(std::array{&draft});
  return draft.is_one_pass;
}

bool OnePassSteps::steps_otherwise(Generation generation, size_t step) {
  if (!has_stood_in_) return false;
  const StepOutputs at_once = in_one_pass(reference_, std::array{&std::as_const(generation)}).front();
  generation.tokens.resize(step + 1);
  return !are_alike(follow(reference_, {.rows = {&generation}}).front().back(), at_once.at(step));
}

}  // namespace twinrun
