#include "verdict/padding.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/text.h"
#include "data/seeded.h"

namespace twinrun {
namespace {

// Under other names, such as key_padding_mask, it may be the ones that mark padding. PyTorch's own layers mark it with
// True, so a bool mask must start each row with True. And without token ids, an input_mask may mark what to predict.
bool keeps_where_one(const NamedTensor& mask, const Tensors& inputs) {
  const Tensor& values = mask.tensor;
  const auto is_ids = [&](const NamedTensor& input) {
    return &input != &mask && !is_float(input.tensor.dtype()) && input.tensor.shape() == values.shape();
  };
  for (size_t i = 0; values.dtype() == DType::boolean && i < values.size(); i += axis_view(values.shape(), 0).inner) {
    if (item(values, i) == 0) return false;
  }
  const std::string name = lowercase(mask.name);
  return name.starts_with("attention_mask") || (name.starts_with("input_mask") && std::ranges::any_of(inputs, is_ids));
}

// An additive mask has zeros too, but there they mark the positions that are kept.
bool has_zeros_and_ones(const Tensor& mask) {
  const std::vector<double> values = to_doubles(mask);
  const auto zeros = std::ranges::count(values, 0);
  const auto ones = std::ranges::count(values, 1);
  return zeros > 0 && ones > 0 && zeros + ones == std::ssize(values);
}

}  // namespace

Padding::Padding(const Tensors& inputs, bool is_made_up) : is_made_up_(is_made_up) {
  // With a second mask, as a decoder has, an output's positions may be those of either.
  if (!is_made_up && std::ranges::count_if(inputs, is_padding_mask) != 1) return;
  const auto found = std::ranges::find_if(inputs, [&](const NamedTensor& input) {
    return is_padding_mask(input) && (is_made_up || keeps_where_one(input, inputs)) && has_zeros_and_ones(input.tensor);
  });
  // A decoder's positions are not the encoder's, even where they are as many.
  const auto feeds_decoder = [](const NamedTensor& input) {
    return input.name.starts_with("decoder_") || input.name.starts_with("encoder_");
  };
  if (found != inputs.end() && (is_made_up || std::ranges::none_of(inputs, feeds_decoder))) mask_ = *found;
}

std::optional<size_t> Padding::axis_of(const Tensor& output) const {
  const Shape& shape = output.shape();
  if (mask_.name.empty() || shape.size() < 2 || shape[0] != mask_.tensor.shape()[0]) return std::nullopt;
  const int64_t length = mask_.tensor.shape()[1];
  // These are [batch, length, features] and [batch, heads, length, features]. In [batch, n], n may be features.
  if ((shape.size() == 3 || shape.size() == 4) && shape[shape.size() - 2] == length) return shape.size() - 2;
  const auto other = std::find(shape.begin() + 1, shape.end(), length);
  if (!is_made_up_ || other == shape.end()) return std::nullopt;
  return static_cast<size_t>(other - shape.begin());
}

Tensor Padding::removed_from(const Tensor& output) const {
  const auto axis = axis_of(output);
  if (!axis || output.size() == 0) return output;
  Tensor kept = copy(output);
  const AxisView view = axis_view(output.shape(), *axis);
  const size_t row_size = output.size() / static_cast<size_t>(output.shape()[0]);
  const size_t bytes = item_size(output.dtype());
  for (size_t first = 0; first < output.size(); first += view.inner) {
    if (item(mask_.tensor, first / row_size * view.length + first / view.inner % view.length) != 0) continue;
    for (size_t i = first; i < first + view.inner; ++i) {
      if (is_made_up_ || std::isfinite(item(output, i)))
        std::fill_n(kept.mutable_data() + i * bytes, bytes, std::byte{});
    }
  }
  return kept;
}

}  // namespace twinrun
