#include "diagnosis/causes/pictures.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr int64_t least_picture_side = 8;
constexpr int64_t thumbnail_side = 16;
constexpr int64_t filter_reach = 8;

size_t channels_of(const Tensor& picture) { return static_cast<size_t>(picture.shape()[2]); }

// Each pixel is the mean of those that it covers. This needs no OpenCV, so `diff` has it in every build.
Tensor averaged_to(const Tensor& picture, int64_t height, int64_t width) {
  const Shape& shape = picture.shape();
  const auto span_of = [](int64_t place, int64_t from, int64_t to) {
    return std::pair(place * from / to, std::max((place + 1) * from / to, place * from / to + 1));
  };
  std::vector<double> means;
  for (int64_t cell = 0; cell < height * width * shape[2]; ++cell) {
    const auto [top, bottom] = span_of(cell / shape[2] / width, shape[0], height);
    const auto [left, right] = span_of(cell / shape[2] % width, shape[1], width);
    double sum = 0;
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x)
        sum += picture.values<float>()[static_cast<size_t>((y * shape[1] + x) * shape[2] + cell % shape[2])];
    }
    means.push_back(sum / static_cast<double>((bottom - top) * (right - left)));
  }
  return from_doubles(DType::float32, {height, width, shape[2]}, means);
}

// How the channels of one picture follow from another's. Errors are in the first one's grey levels.
struct ChannelMap {
  std::vector<LineFit> lines;  // From the test side's channel to the reference's.
  double worst = 0;
  double error = 0;  // A root mean square.
};

ChannelMap map_channels(const Tensor& reference, const Tensor& test, bool is_reversed,
                        const std::vector<double>& levels) {
  const size_t count = channels_of(reference);
  ChannelMap map{std::vector<LineFit>(count)};
  const auto test_at = [&](size_t i) {
    return test.values<float>()[is_reversed ? i + count - 1 - 2 * (i % count) : i];
  };
  for (size_t i = 0; i < reference.size(); ++i) map.lines[i % count].add(test_at(i), reference.values<float>()[i]);
  for (size_t c = 0; c < count; ++c) {
    const double gain = map.lines[c].gain();
    const double offset = map.lines[c].offset();
    for (size_t i = c; i < reference.size(); i += count) {
      const double error = std::abs(gain * test_at(i) + offset - reference.values<float>()[i]) / levels[c];
      map.worst = std::isfinite(error) ? std::max(map.worst, error) : INFINITY;
      map.error += error * error;
    }
  }
  map.error = std::isfinite(map.worst) ? std::sqrt(map.error / static_cast<double>(reference.size())) : INFINITY;
  return map;
}

// With the channels swapped, one list of means and deviations gives the outer two maps that undo each other.
bool keeps_scale(const ChannelMap& map, const Tensor& reference, bool is_reversed, const std::vector<double>& levels) {
  const size_t count = map.lines.size();
  const auto [low, high] = std::ranges::minmax(reference.values<float>());
  const auto is_identity = [&](size_t c, bool goes_back) {
    return std::ranges::all_of(std::array<double, 2>{low, high}, [&](double value) {
      const auto through = [&](size_t line, double x) { return map.lines[line].gain() * x + map.lines[line].offset(); };
      const double moved = goes_back ? through(count - 1 - c, through(c, value)) : through(c, value);
      return std::abs(moved - value) <= policy::most_rounding_in_levels * levels[c];
    });
  };
  return is_identity(count / 2, false) &&
         (count == 1 || (is_identity(0, false) && is_identity(2, false)) || (is_reversed && is_identity(0, true)));
}

ProvedCause input_cause_of(CauseKind kind, const std::string& evidence) {
  return {kind, evidence, advice_on_input(kind)};
}

std::vector<ProvedCause> causes_of(const ChannelMap& map, const Tensor& reference, bool is_reversed,
                                   const std::vector<double>& levels) {
  std::vector<ProvedCause> causes;
  if (is_reversed)
    causes.push_back(input_cause_of(CauseKind::input_channel_order,
                                    "the test side has the reference's channels in reverse order, as RGB against BGR"));
  if (keeps_scale(map, reference, is_reversed, levels)) return causes;
  std::vector<double> means;
  std::vector<double> deviations;
  for (const LineFit& line : map.lines) {
    means.push_back(std::abs(line.offset()) < levels.front() / 2 ? 0 : -line.offset() / line.gain());
    deviations.push_back(1 / line.gain());
  }
  causes.push_back(input_cause_of(
      CauseKind::input_scale,
      fmt::format(
          "the two are normalised otherwise: the reference is the test side, less a mean of {} and divided by {}",
          channel_values_text(means, 4), channel_values_text(deviations, 4))));
  return causes;
}

std::optional<ProvedCause> padding_cause_in(const Tensor& reference, const Tensor& test) {
  const std::array inner = {without_padding(reference), without_padding(test)};
  const double before = correlation(thumbnail_of(reference), thumbnail_of(test));
  const double after = correlation(thumbnail_of(inner[0]), thumbnail_of(inner[1]));
  if (after < policy::same_picture_correlation || (1 - after) * policy::cure_factor > 1 - before) return std::nullopt;
  const auto size_text = [](const Tensor& whole, const Tensor& part) {
    return whole.size() == part.size() ? std::string("fills the input")
                                       : fmt::format("is {}x{} and padded", part.shape()[1], part.shape()[0]);
  };
  return input_cause_of(
      CauseKind::input_geometry,
      fmt::format("the test side's picture {}, and the reference's {}; without padding they show the same",
                  size_text(test, inner[1]), size_text(reference, inner[0])));
}

}  // namespace

std::optional<bool> has_channels_last(const Shape& shape) {
  if (shape.size() < 3 || std::any_of(shape.begin(), shape.end() - 3, [](int64_t size) { return size != 1; }))
    return std::nullopt;
  const auto fits = [](int64_t channels, int64_t height, int64_t width) {
    return (channels == 1 || channels == 3) && std::min(height, width) >= least_picture_side;
  };
  const std::span<const int64_t> last = std::span(shape).last(3);
  if (fits(last[0], last[1], last[2])) return false;
  return fits(last[2], last[0], last[1]) ? std::optional(true) : std::nullopt;
}

Tensor as_picture(const Tensor& tensor, bool is_misread) {
  const bool is_last = has_channels_last(tensor.shape()).value();
  const std::span<const int64_t> sizes = std::span(tensor.shape()).last(3);
  const auto [height, width, channels] =
      is_last ? std::array{sizes[0], sizes[1], sizes[2]} : std::array{sizes[1], sizes[2], sizes[0]};
  const Tensor floats = astype(tensor, DType::float32);
  return is_last != is_misread ? floats.reshape({height, width, channels})
                               : transpose(floats.reshape({channels, height, width}), {1, 2, 0});
}

Tensor without_padding(const Tensor& picture) {
  Tensor inner = picture;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t length = inner.shape()[axis];
    const auto is_flat = [&](int64_t place) {
      const Tensor line = take(inner, axis, {place});
      const std::span<const float> values = line.values<float>();
      return std::equal(values.begin() + line.shape()[2], values.end(), values.begin());
    };
    int64_t first = 0;
    int64_t end = length;
    while (first < end && is_flat(first)) ++first;
    while (first < end && is_flat(end - 1)) --end;
    if (first == end) return picture;
    std::vector<int64_t> kept(static_cast<size_t>(end - first));
    std::iota(kept.begin(), kept.end(), first);
    if (end - first < length) inner = take(inner, axis, kept);
  }
  return inner;
}

std::vector<double> thumbnail_of(const Tensor& picture) {
  return to_doubles(take(averaged_to(picture, thumbnail_side, thumbnail_side), 2, {picture.shape()[2] / 2}));
}

double correlation(std::span<const double> a, std::span<const double> b) {
  std::array<LineFit, 2> lines;
  for (size_t i = 0; i < a.size(); ++i) {
    lines[0].add(a[i] - a[0], b[i] - b[0]);
    lines[1].add(b[i] - b[0], a[i] - a[0]);
  }
  const double squared = lines[0].gain() * lines[1].gain();
  return std::isfinite(squared) && squared > 0 ? std::copysign(std::sqrt(squared), lines[0].gain()) : 0;
}

std::vector<double> least_grey_levels(const Tensor& picture) {
  std::vector<double> levels;
  for (int64_t c = 0; c < picture.shape()[2]; ++c) {
    const Tensor channel = take(picture, 2, {c});
    const auto [low, high] = std::ranges::minmax(channel.values<float>());
    levels.push_back((static_cast<double>(high) - low) / 255);
  }
  return levels;
}

std::string channel_values_text(const std::vector<double>& values, int digits) {
  std::vector<std::string> texts;
  for (const double value : values) texts.push_back(fmt::format("{:.{}g}", value + 0.0, digits));
  return std::ranges::count(texts, texts.front()) == std::ssize(texts) ? texts.front() : "[" + join(texts, ", ") + "]";
}

PictureDifference picture_difference(const Tensor& reference, const Tensor& test) {
  if (!has_channels_last(reference.shape()) || !has_channels_last(test.shape())) return {};
  const Tensor theirs = as_picture(reference);
  const std::vector<double> levels = least_grey_levels(theirs);
  PictureDifference found;
  for (const bool is_misread : {false, true}) {
    const Tensor ours = as_picture(test, is_misread);
    if (ours.shape() != theirs.shape()) break;
    const std::array maps = {map_channels(theirs, ours, false, levels), map_channels(theirs, ours, true, levels)};
    // In a grey picture both orders fit.
    const bool is_reversed = maps[0].worst > policy::most_rounding_in_levels && maps[1].error < maps[0].error;
    const ChannelMap& map = maps[is_reversed ? 1 : 0];
    if (map.worst <= policy::most_rounding_in_levels) {
      found.causes = causes_of(map, theirs, is_reversed, levels);
      if (is_misread)
        found.causes.push_back(input_cause_of(
            CauseKind::input_layout, "the test side's memory has the channels in another place than its shape says"));
      return found;
    }
    const auto shrunk = [](const Tensor& each) {
      return averaged_to(each, each.shape()[0] / filter_reach, each.shape()[1] / filter_reach);
    };
    if (!is_misread &&
        map_channels(shrunk(theirs), shrunk(ours), is_reversed, levels).error <
            policy::most_filter_error_when_shrunk * map.error &&
        correlation(thumbnail_of(theirs), thumbnail_of(ours)) > policy::same_picture_correlation)
      found.hint =
          "As pictures, the two differ in fine detail. Another resize filter does that, and so does a shift by a "
          "pixel.";
  }
  if (const auto cause = padding_cause_in(theirs, as_picture(test))) found = {{*cause}};
  return found;
}

std::string advice_on_input(CauseKind kind) {
  static const std::map<CauseKind, const char*> advice = {
      {CauseKind::input_channel_order, "Swap the channels. OpenCV reads BGR, and nearly all other libraries RGB."},
      {CauseKind::input_scale, "Normalise with the reference's scale, mean and deviation."},
      {CauseKind::input_layout, "Transpose the picture to the model's layout. Reshaping it moves no value."},
      {CauseKind::input_resize, "Use the reference's filter, or measure with `twinrun eval` what the other one costs."},
      {CauseKind::input_geometry, "Turn, scale, crop and pad the picture as the reference does."}};
  return advice.at(kind);
}

}  // namespace twinrun
