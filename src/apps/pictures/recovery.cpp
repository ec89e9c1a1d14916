#include "apps/pictures/recovery.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/arrays.h"
#include "core/random.h"
#include "diagnosis/causes/pictures.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr size_t points_for_framing = 800;
constexpr size_t most_tried_windows = 12;
// A first look at a fit takes about this many pixels.
constexpr int64_t pixels_for_first_look = 3000;
// Where no filter fits exactly, those within this many times the least error cannot be told apart.
constexpr double same_error_factor = 1.5;

Extent extent_of(const Tensor& picture) { return {picture.shape()[0], picture.shape()[1]}; }

bool covers(const PictureWindow& window, int64_t y, int64_t x) {
  return y >= window.offset[0] && y < window.offset[0] + window.resized[0] && x >= window.offset[1] &&
         x < window.offset[1] + window.resized[1];
}

// Ranks the windows by a few points of the middle channel, which needs no resize for each.
class WindowRanking {
 public:
  WindowRanking(const Tensor& picture, const Tensor& tensor) : picture_(extent_of(picture)), tensor_(tensor) {
    const Extent size = extent_of(tensor);
    const auto side = [&](size_t axis) {
      return std::clamp<int64_t>(picture_[axis] * std::ranges::max(size) / std::ranges::min(picture_), 1,
                                 picture_[axis]);
    };
    const Tensor small = resize_as_opencv(picture, side(0), side(1), Filter::area);
    small_ = tensor.shape()[2] == 1 ? convert_colors(small, Colors::gray) : take(small, 2, {1});
    Random random(0);
    const auto draw = [&](int64_t length) {
      return static_cast<int64_t>(random.uniform() * static_cast<double>(length));
    };
    for (size_t i = 0; i < points_for_framing; ++i) points_.push_back({draw(size[0]), draw(size[1])});
  }

  // Each with the rules that give it, the likeliest first.
  std::vector<std::pair<PictureWindow, std::vector<Framing>>> likeliest() const {
    std::map<PictureWindow, std::vector<Framing>> rules;
    for (const Framing& framing : framings_for(extent_of(tensor_))) {
      if (const auto window = window_of(framing, picture_, extent_of(tensor_))) rules[*window].push_back(framing);
    }
    std::vector<std::pair<double, PictureWindow>> ranked;
    for (const auto& entry : rules) {
      if (const double score = score_of(entry.first); score >= policy::least_framing_correlation)
        ranked.emplace_back(-score, entry.first);
    }
    std::ranges::sort(ranked);
    std::vector<std::pair<PictureWindow, std::vector<Framing>>> found;
    for (const auto& each : std::span(ranked).first(std::min(ranked.size(), most_tried_windows)))
      found.emplace_back(each.second, rules[each.second]);
    return found;
  }

 private:
  double pixel_at(const PictureWindow& window, const Extent& point) const {
    std::array<double, 2> at{};
    for (size_t axis = 0; axis < 2; ++axis) {
      const double share =
          (static_cast<double>(point[axis] - window.offset[axis]) + 0.5) / static_cast<double>(window.resized[axis]);
      const auto length = static_cast<double>(small_.shape()[axis]);
      const double place = static_cast<double>(window.first[axis]) + share * static_cast<double>(window.cut[axis]);
      at[axis] = std::clamp(place / static_cast<double>(picture_[axis]) * length - 0.5, 0.0, length - 1);
    }
    const auto in_row = [&](double row) {
      const uint8_t* pixels = small_.values<uint8_t>().data() + static_cast<int64_t>(row) * small_.shape()[1];
      const double left = pixels[static_cast<size_t>(at[1])];
      return left + (pixels[static_cast<size_t>(std::ceil(at[1]))] - left) * (at[1] - std::floor(at[1]));
    };
    return std::lerp(in_row(at[0]), in_row(std::ceil(at[0])), at[0] - std::floor(at[0]));
  }

  double score_of(const PictureWindow& window) const {
    const Shape& shape = tensor_.shape();
    std::array<std::vector<double>, 2> values;
    std::optional<float> padding;
    for (const Extent& point : points_) {
      const float value =
          tensor_.values<float>()[static_cast<size_t>((point[0] * shape[1] + point[1]) * shape[2] + shape[2] / 2)];
      if (covers(window, point[0], point[1])) {
        values[0].push_back(pixel_at(window, point));
        values[1].push_back(value);
      } else if (value != std::exchange(padding, value).value_or(value)) {
        return 0;
      }
    }
    return std::abs(correlation(values[0], values[1]));
  }

  Extent picture_;
  const Tensor& tensor_;
  Tensor small_;
  std::vector<Extent> points_;
};

// How well some pixels, which have been resized, give the tensor.
struct PixelFit {
  size_t resizer = 0;
  Colors colors = Colors::rgb;
  std::vector<double> gain;
  std::vector<double> offset;
  double worst = 0;
  double error = INFINITY;
};

// `step` leaves out rows and columns.
void fit_pixels(PixelFit& fit, const Tensor& pixels, const Tensor& tensor, const PictureWindow& window, int64_t step) {
  const Shape& shape = tensor.shape();
  const auto for_each_value = [&](int64_t channel, const auto& use) {
    const int64_t own = fit.colors == Colors::rgb ? 2 - channel : channel;
    const int64_t right = std::min(shape[1], window.offset[1] + window.resized[1]);
    for (int64_t y = std::max<int64_t>(window.offset[0], 0);
         y < std::min(shape[0], window.offset[0] + window.resized[0]); y += step) {
      const uint8_t* from =
          pixels.values<uint8_t>().data() + (y - window.offset[0]) * window.resized[1] * shape[2] + own;
      const float* to = tensor.values<float>().data() + y * shape[1] * shape[2] + channel;
      for (int64_t x = std::max<int64_t>(window.offset[1], 0); x < right; x += step)
        use(from[(x - window.offset[1]) * shape[2]], to[x * shape[2]]);
    }
  };
  double squares = 0;
  double count = 0;
  fit = {fit.resizer, fit.colors};
  for (int64_t channel = 0; channel < shape[2]; ++channel) {
    LineFit line;
    // A filter that works on floats overshoots black and white, where one that works on bytes stops.
    for_each_value(channel, [&](uint8_t pixel, float value) {
      if (pixel != 0 && pixel != 255) line.add(pixel, value);
    });
    const double gain = fit.gain.emplace_back(line.gain());
    const double offset = fit.offset.emplace_back(line.offset());
    if (!std::isnormal(gain)) return;
    for_each_value(channel, [&](uint8_t pixel, float value) {
      const double error = std::abs(std::clamp((value - offset) / gain, 0.0, 255.0) - pixel);
      fit.worst = std::max(fit.worst, error);
      squares += error * error;
      count += 1;
    });
  }
  fit.error = std::isfinite(squares) ? std::sqrt(squares / count) : INFINITY;
}

// Empty if the window fills the tensor. Nothing if what lies around it has more than one colour.
std::optional<std::vector<double>> padding_around(const PictureWindow& window, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  std::vector<double> colour;
  for (int64_t pixel = 0; pixel < shape[0] * shape[1]; ++pixel) {
    if (covers(window, pixel / shape[1], pixel % shape[1])) continue;
    const auto values =
        tensor.values<float>().subspan(static_cast<size_t>(pixel * shape[2]), static_cast<size_t>(shape[2]));
    if (colour.empty()) colour.assign(values.begin(), values.end());
    if (!std::ranges::equal(colour, values)) return std::nullopt;
  }
  return colour;
}

Tensor cut_out(Tensor picture, const PictureWindow& window) {
  for (size_t axis = 0; axis < 2; ++axis) {
    std::vector<int64_t> places(static_cast<size_t>(window.cut[axis]));
    std::iota(places.begin(), places.end(), window.first[axis]);
    if (window.cut[axis] < picture.shape()[axis]) picture = take(picture, axis, places);
  }
  return picture;
}

// Completes a recipe that has its window, if some filter and order of channels come near the tensor.
bool fit_window(PictureRecipe& recipe, const Tensor& picture, const Tensor& tensor) {
  const PictureWindow& window = recipe.window;
  const auto padding = padding_around(window, tensor);
  if (!padding) return false;
  const bool is_grey = tensor.shape()[2] == 1;
  const Tensor part = cut_out(is_grey ? convert_colors(picture, Colors::gray) : picture, window);
  const int64_t step =
      std::max<int64_t>(1, std::llround(std::sqrt(tensor.shape()[0] * tensor.shape()[1] / pixels_for_first_look)));
  std::vector<PixelFit> fits;
  for (size_t resizer = 0; resizer < resizers().size(); ++resizer) {
    const Tensor pixels = window.resized == window.cut ? part : resizers()[resizer].apply(part, window.resized);
    for (const Colors colors : is_grey ? std::vector{Colors::gray} : std::vector{Colors::rgb, Colors::bgr}) {
      PixelFit fit{resizer, colors};
      fit_pixels(fit, pixels, tensor, window, step);
      if (fit.error <= policy::most_decoder_error_in_levels && step > 1) fit_pixels(fit, pixels, tensor, window, 1);
      if (fit.error <= policy::most_decoder_error_in_levels) fits.push_back(fit);
    }
  }
  if (fits.empty()) return false;
  const auto is_exact = [](const PixelFit& fit) { return fit.worst <= policy::most_rounding_in_levels; };
  std::ranges::stable_sort(fits, {}, [&](const PixelFit& fit) { return std::pair(!is_exact(fit), fit.error); });
  const PixelFit& best = fits.front();
  recipe.resizers.clear();
  recipe.colors.clear();
  for (const PixelFit& fit : fits) {
    if (is_exact(best) ? !is_exact(fit) : fit.error > same_error_factor * best.error) continue;
    recipe.resizers.push_back(fit.resizer);
    recipe.colors.push_back(fit.colors);
  }
  std::tie(recipe.gain, recipe.offset, recipe.padding, recipe.error, recipe.is_exact) =
      std::tuple(best.gain, best.offset, *padding, best.error, is_exact(best));
  return true;
}

// The ways to read the file and the tensor, the usual ones first.
std::vector<PictureRecipe> readings_for(const PictureRecipe& start, const PictureRecipe* like) {
  std::vector<PictureRecipe> readings;
  for (const unsigned turn : {0, 1, 2, 3, 4, 5, 6, 7}) {
    for (const bool is_misread : {false, true}) {
      for (const bool applies_exif : {true, false}) {
        if (!applies_exif && (!start.has_exif || turn != 0)) continue;
        PictureRecipe& reading = readings.emplace_back(start);
        std::tie(reading.turn, reading.is_misread, reading.applies_exif) = std::tuple(turn, is_misread, applies_exif);
      }
    }
  }
  std::ranges::stable_partition(readings, [&](const PictureRecipe& each) {
    return like != nullptr && std::tie(each.turn, each.is_misread, each.applies_exif) ==
                                  std::tie(like->turn, like->is_misread, like->applies_exif);
  });
  return readings;
}

}  // namespace

PictureFile::PictureFile(const fs::path& path)
    : pixels_{decode_picture(path, Colors::bgr), decode_picture(path, Colors::bgr, false)},
      has_exif_(!identical(pixels_[0], pixels_[1])),
      is_jpeg_(InputFile(path).read(0, 2) == "\xff\xd8") {}

std::optional<PictureRecipe> PictureFile::recipe_of(const Tensor& tensor, const PictureRecipe* like) const {
  const std::array views = {as_picture(tensor), as_picture(tensor, true)};
  const PictureRecipe start{
      .has_exif = has_exif_, .channels_last = *has_channels_last(tensor.shape()), .tensor = extent_of(views[0])};
  std::optional<PictureRecipe> nearest;
  for (PictureRecipe& recipe : readings_for(start, like)) {
    const Tensor picture = turned(pixels_[recipe.applies_exif ? 0 : 1], recipe.turn);
    const Tensor& view = views[recipe.is_misread ? 1 : 0];
    recipe.picture = extent_of(picture);
    auto windows = WindowRanking(picture, view).likeliest();
    std::ranges::stable_partition(windows, [&](const auto& each) {
      return like != nullptr && std::ranges::find_first_of(each.second, like->framings) != each.second.end();
    });
    for (auto& [window, framings] : windows) {
      std::tie(recipe.window, recipe.framings) = std::tuple(window, std::move(framings));
      if (!fit_window(recipe, picture, view)) continue;
      if (recipe.is_exact) return recipe;
      if (is_jpeg_ && (!nearest || recipe.error < nearest->error)) nearest = recipe;
    }
    if (nearest) break;
  }
  return nearest;
}

}  // namespace twinrun
