#include "passes/generation.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "execution/streaming.h"
#include "sequence/distributions.h"

namespace twinrun {
namespace {

Tensors row_of_step(const Tensors& outputs, size_t row) {
  const int64_t rows = outputs.front().tensor.shape().front();
  Tensors found;
  for (const auto& [name, tensor] : outputs) {
    const Shape& shape = tensor.shape();
    const bool has_positions = shape.size() >= 2 && shape[0] == rows && shape[1] == 1 && std::cmp_less(row, rows);
    found.push_back({name, has_positions ? at_position(tensor, row, 0) : copy(tensor)});
  }
  return found;
}

template <typename Call>
Tensors naming_step(const Prompt& prompt, size_t step, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    Failure failure = error.failure();
    if (failure.kind != ErrorKind::input) failure.message += fmt::format(" ({}, step {})", prompt.name, step + 1);
    throw Error(failure);
  }
}

}  // namespace

Generation generate(TokenModel& model, Prompt prompt, size_t steps, int64_t vocabulary) {
  Generation made{.prompt = std::move(prompt)};
  for (size_t step = 0; step < steps; ++step) {
    const Tensors outputs = naming_step(
        made.prompt, step, [&] { return step == 0 ? model.start({made.prompt}) : model.next({made.tokens.back()}); });
    const Tensors& own = made.outputs.emplace_back(row_of_step(outputs, 0));
    int64_t token = top_token(own.front().tensor);
    if (const Tensor* listed = find(own, listed_tokens)) token = listed->values<int64_t>()[static_cast<size_t>(token)];
    made.tokens.push_back(std::clamp<int64_t>(token, 0, std::max<int64_t>(vocabulary, 1) - 1));
  }
  return made;
}

StepOutputs by_step(const Tensors& outputs, size_t steps) {
  const auto length = static_cast<size_t>(outputs.front().tensor.shape()[1]);
  StepOutputs found(length < steps ? 0 : steps);
  for (size_t step = 0; step < found.size(); ++step) {
    for (const auto& [name, tensor] : outputs) {
      const bool has_positions = tensor.shape().size() >= 2 && std::cmp_equal(tensor.shape()[1], length);
      found[step].push_back({name, has_positions ? at_position(tensor, 0, length - steps + step) : tensor});
    }
  }
  return found;
}

std::vector<StepOutputs> in_one_pass(TokenModel& model, std::span<const Generation* const> generations) {
  std::vector<Tensors> feeds;
  for (const Generation* generation : generations) {
    const TokenBatch batch = model.batch_of(generation->prompt, generation->tokens_read());
    feeds.push_back(model.feed_for_last(generation->tokens.size(), batch, model.encode(batch)));
  }
  std::vector<StepOutputs> found;
  for (const Tensors& outputs : model.decoder().run_all(std::move(feeds)))
    found.push_back(by_step(model.without_cache(outputs), generations[found.size()]->tokens.size()));
  return found;
}

std::vector<Prompt> GenerationBatch::prompts() const {
  std::vector<Prompt> found;
  found.reserve(rows.size());
  for (const Generation* row : rows) found.push_back(row->prompt);
  return found;
}

std::vector<int64_t> GenerationBatch::tokens_of(size_t step) const {
  std::vector<int64_t> found;
  found.reserve(rows.size());
  for (const Generation* row : rows) found.push_back(row->tokens[step]);
  return found;
}

std::vector<std::vector<Tensors>> follow(TokenModel& model, const GenerationBatch& batch) {
  std::vector<std::vector<Tensors>> found(batch.rows.size());
  const Generation& first = *batch.rows.front();
  for (size_t step = 0; step < first.tokens.size(); ++step) {
    const Tensors outputs = naming_step(first.prompt, step, [&] {
      return step == 0 ? model.start(batch.prompts(), batch.extra_padding, batch.with_positions)
                       : model.next(batch.tokens_of(step - 1));
    });
    for (size_t row = 0; row < found.size(); ++row) found[row].push_back(row_of_step(outputs, row));
  }
  return found;
}

StepFeed feed_of_step(TokenModel& reference, TokenModel& test, const GenerationBatch& batch, size_t step,
                      bool as_one_pass) {
  const bool is_stepwise =
      !as_one_pass && reference.has_cache() && test.has_cache() && reference.can_hand_cache_to(test);
  TokenBatch tokens(batch.prompts(), reference.config().pad_token, batch.extra_padding, test.config().pads_right);
  Tensors carried = reference.encode(tokens);
  StepFeed feed;
  for (size_t done = 0; done < step; ++done) {
    // A streamed reference fills its cache in one pass.
    if (is_stepwise && (done + 1 == step || !is_streamed(reference.decoder().side()))) {
      reference.advance(tokens, feed.first, carried);
      feed.first = tokens.length();
    }
    tokens.append(batch.tokens_of(done));
  }
  feed.inputs = test.decoder_feed(tokens, feed.first, carried);
  for (const NamedTensor& input : reference.decoder_feed(tokens, feed.first, carried)) {
    // PyTorch takes whatever it is given, and would read a mask or positions that the test side never gets.
    const bool is_optional = reference.is_pytorch() && is_token_input(input.name) && !input.name.starts_with("encoder");
    if (find(feed.inputs, input.name) == nullptr && !is_optional) feed.inputs.push_back(input);
  }
  return feed;
}

}  // namespace twinrun
