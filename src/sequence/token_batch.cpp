#include "sequence/token_batch.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"

namespace twinrun {
namespace {

// Stacks one input of every prompt. Tokens and their masks are padded; anything else must have one shape.
Tensor stacked_source(const std::vector<Prompt>& prompts, const NamedTensor& like, int64_t pad_token, size_t extra) {
  const bool is_padded = find(prompts.front().source, "input_ids") != nullptr;
  size_t width = 0;
  for (const Prompt& prompt : prompts)
    width = std::max(width, at(prompt.source, like.name).size() + (is_padded ? extra : 0));
  std::vector<double> values;
  for (const Prompt& prompt : prompts) {
    std::vector<double> row = to_doubles(at(prompt.source, like.name));
    if (row.size() != width && !is_padded) fail_runtime("prompts of different lengths cannot share a batch");
    row.resize(width, like.name == "input_ids" ? static_cast<double>(pad_token) : 0);
    values.insert(values.end(), row.begin(), row.end());
  }
  Shape shape = like.tensor.shape();
  shape.front() = std::ssize(prompts);
  if (is_padded) shape.back() = static_cast<int64_t>(width);
  return from_doubles(like.tensor.dtype(), shape, values);
}

std::vector<double> counting(size_t from, size_t to) {
  std::vector<double> values(to - from);
  std::iota(values.begin(), values.end(), static_cast<double>(from));
  return values;
}

}  // namespace

bool is_token_input(const std::string& name) {
  constexpr std::array names = {
      "input_ids", "attention_mask",   "position_ids",          "token_type_ids",         "cache_position",
      "beam_idx",  "use_cache_branch", "encoder_hidden_states", "encoder_attention_mask", "inputs_embeds"};
  return std::ranges::count(names, name) > 0;
}

TokenBatch::TokenBatch(const std::vector<Prompt>& prompts, int64_t pad_token, size_t extra_padding, bool pads_right)
    : pictures_(prompts.front().pictures), types_(prompts.front().types) {
  for (const NamedTensor& input : prompts.front().source)
    source_.push_back({input.name, stacked_source(prompts, input, pad_token, extra_padding)});
  size_t width = 0;
  for (const Prompt& prompt : prompts)
    width = std::max(width, prompt.tokens.size() + (source_.empty() ? extra_padding : 0));
  for (const Prompt& prompt : prompts) {
    const size_t padding = width - prompt.tokens.size();
    std::vector<int64_t>& row = tokens_.emplace_back(padding, pad_token);
    row.insert(pads_right ? row.begin() : row.end(), prompt.tokens.begin(), prompt.tokens.end());
    std::vector<bool>& is_real = is_real_.emplace_back(padding, false);
    is_real.insert(pads_right ? is_real.begin() : is_real.end(), prompt.tokens.size(), true);
  }
}

void TokenBatch::append(const std::vector<int64_t>& tokens) {
  for (size_t row = 0; row < rows(); ++row) {
    tokens_[row].push_back(tokens.at(row));
    is_real_[row].push_back(true);
  }
}

TokenBatch TokenBatch::prefix(size_t length) const {
  TokenBatch start = *this;
  for (size_t row = 0; row < rows(); ++row) {
    start.tokens_[row].resize(length);
    start.is_real_[row].resize(length);
  }
  return start;
}

std::vector<int64_t> TokenBatch::last_positions() const {
  std::vector<int64_t> positions;
  positions.reserve(rows());
  for (const std::vector<bool>& row : is_real_)
    positions.push_back(std::max<int64_t>(row.rend() - std::find(row.rbegin(), row.rend(), true) - 1, 0));
  return positions;
}

Tensors TokenBatch::decoder_inputs(size_t first) const {
  std::vector<double> ids;
  std::vector<double> positions;
  std::vector<double> mask;
  std::vector<double> types;
  for (size_t row = 0; row < rows(); ++row) {
    for (size_t i = 0, real = 0; i < length(); ++i) {
      mask.push_back(is_real_[row][i] ? 1 : 0);
      const size_t position = is_real_[row][i] ? real++ : 0;
      if (i < first) continue;
      ids.push_back(static_cast<double>(tokens_[row][i]));
      positions.push_back(static_cast<double>(position));
      types.push_back(i < types_.size() ? static_cast<double>(types_[i]) : 0);
    }
  }
  const auto count = static_cast<int64_t>(rows());
  const Shape shape = {count, static_cast<int64_t>(length() - first)};
  Tensors inputs = {{"input_ids", from_doubles(DType::int64, shape, ids)},
                    {"attention_mask", from_doubles(DType::int64, {count, static_cast<int64_t>(length())}, mask)},
                    {"position_ids", from_doubles(DType::int64, shape, positions)},
                    {"token_type_ids", from_doubles(DType::int64, shape, types)},
                    {"cache_position", from_doubles(DType::int64, {shape[1]}, counting(first, length()))},
                    {"beam_idx", from_doubles(DType::int32, {count}, counting(0, rows()))},
                    {"use_cache_branch", from_doubles(DType::boolean, {1}, std::vector{first > 0 ? 1.0 : 0.0})}};
  if (find(source_, "input_ids") != nullptr)
    inputs.push_back({"encoder_attention_mask", at(source_, "attention_mask")});
  if (first == 0) inputs.insert(inputs.end(), pictures_.begin(), pictures_.end());
  return inputs;
}

}  // namespace twinrun
