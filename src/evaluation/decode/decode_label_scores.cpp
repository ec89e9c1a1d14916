// Decodes the outputs of segmentation models.
#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/decode/decode.h"

namespace twinrun {
namespace {

// Where one row or column of the picture falls in the output.
struct Tap {
  bool seen = false;
  size_t low = 0;
  size_t high = 0;
  float share = 0;  // The interpolation weight of `high`.
  size_t nearest = 0;
};

std::vector<Tap> taps_along(const Placement& at, size_t axis, int64_t cells) {
  std::vector<Tap> taps;
  const auto last = static_cast<double>(cells - 1);
  for (int64_t pixel = 0; pixel < at.original[axis]; ++pixel) {
    const double place =
        ((static_cast<double>(pixel) + 0.5) * at.scale[axis] + at.offset[axis]) / static_cast<double>(at.input[axis]);
    const double cell = std::clamp(place * static_cast<double>(cells) - 0.5, 0.0, last);
    taps.push_back({place >= 0 && place <= 1, static_cast<size_t>(cell), static_cast<size_t>(std::min(cell + 1, last)),
                    static_cast<float>(cell - std::floor(cell)),
                    static_cast<size_t>(std::min(cell + 0.5 + 1e-9, last))});
  }
  return taps;
}

// Returns the output as float32 [classes, height, width]. A label map has a single plane.
Tensor planes_of(const Tensor& output, const Placement& at, bool channels_last) {
  Shape shape = output.shape();
  while (shape.size() > 2 && shape.front() == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || output.size() == 0)
    fail_input(
        "the output is {}; segmentation takes scores [classes, height, width] or [height, width, classes], or a map of "
        "labels",
        type_text(output));
  // The spatial axes are the pair whose aspect ratio is closer to the input's. On a tie, the classes are the smaller of
  // the first and the last axis. If those are equal too, the output is laid out as the input is.
  const auto distortion = [&](size_t first) {
    return at.input[0] == 0 ? 0
                            : std::abs(std::log(static_cast<double>(shape[first] * at.input[1]) /
                                                static_cast<double>(shape[first + 1] * at.input[0])));
  };
  const bool last_on_tie = shape[2] == shape[0] ? channels_last : shape[2] < shape[0];
  const bool is_tie = std::abs(distortion(0) - distortion(1)) <= 1e-9;
  const bool classes_last = shape[0] > 1 && (shape[2] == 1 || (is_tie ? last_on_tie : distortion(0) < distortion(1)));
  const Tensor planes = astype(output, DType::float32).reshape(shape);
  return classes_last ? transpose(planes, {2, 0, 1}) : planes;
}

// Marks a pixel whose output is NaN or an impossible label. It counts as wrong, unlike -1, which marks a pixel that was
// cropped away.
constexpr int16_t no_class = -2;

int16_t label_from(float value) {
  if (value != std::floor(value) && !std::isnan(value))
    fail_input(
        "the output has one channel, with values such as {}; labels are whole numbers. Apply a threshold in a `decode` "
        "function",
        value);
  return value >= 0 && value <= INT16_MAX ? static_cast<int16_t>(value) : no_class;
}

}  // namespace

Tensor decode_label_scores(const Tensors& outputs, const Recipe& recipe, const Placement& placement, bool channels_last,
                           SampleWarnings& warnings) {
  const Tensor planes = planes_of(main_output(outputs, recipe, warnings), placement, channels_last);
  const Shape& shape = planes.shape();
  Placement at = placement;
  if (at.input[0] == 0) at.input = {shape[1], shape[2]};
  if (recipe.masks_follow_input || at.original[0] == 0) at = {at.input, at.input};
  const std::vector<Tap> rows = taps_along(at, 0, shape[1]);
  const std::vector<Tap> columns = taps_along(at, 1, shape[2]);
  Tensor labels = Tensor::empty(DType::int16, {at.original[0], at.original[1]});
  const auto width = static_cast<size_t>(shape[2]);
  std::vector<float> best(columns.size());
  for (size_t y = 0; y < rows.size(); ++y) {
    const std::span<int16_t> out = labels.mutable_values<int16_t>().subspan(y * columns.size(), columns.size());
    std::ranges::fill(out, no_class);
    std::ranges::fill(best, -INFINITY);
    // The scores are interpolated to the picture's size before the best class is picked, as PyTorch's bilinear
    // interpolation would.
    for (int64_t label = 0; label < shape[0]; ++label) {
      const float* plane = planes.values<float>().data() + label * shape[1] * shape[2];
      const auto across = [&](size_t row, const Tap& tap) {
        return plane[row * width + tap.low] * (1 - tap.share) + plane[row * width + tap.high] * tap.share;
      };
      for (size_t x = 0; x < columns.size(); ++x) {
        if (shape[0] == 1) {
          out[x] = label_from(plane[rows[y].nearest * width + columns[x].nearest]);
        } else if (const float score = across(rows[y].low, columns[x]) * (1 - rows[y].share) +
                                       across(rows[y].high, columns[x]) * rows[y].share;
                   score > best[x]) {
          best[x] = score;
          out[x] = static_cast<int16_t>(label);
        }
      }
    }
    for (size_t x = 0; x < columns.size(); ++x) out[x] = rows[y].seen && columns[x].seen ? out[x] : int16_t{-1};
  }
  if (!rows.front().seen || !rows.back().seen || !columns.front().seen || !columns.back().seen)
    warnings.insert("a crop leaves out pixels, which are not scored");
  return labels;
}

}  // namespace twinrun
