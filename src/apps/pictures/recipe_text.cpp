#include "apps/pictures/recipe_text.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/text.h"
#include "diagnosis/causes/pictures.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr std::array color_names = {"rgb", "bgr", "gray"};

std::string name_of(Colors colors) { return color_names.at(static_cast<size_t>(colors)); }

std::string extent_text(const Extent& extent) { return fmt::format("{}x{}", extent[1], extent[0]); }

template <typename Item>
bool have_none_in_common(const std::vector<Item>& a, const std::vector<Item>& b) {
  return std::ranges::find_first_of(a, b) == a.end();
}

// (pixel / 255 - mean) / deviation, to the digits that the fit has shown.
struct Normalizing {
  std::vector<double> mean;
  std::vector<double> deviation;
};

Normalizing normalizing_of(const PictureRecipe& recipe) {
  const double step = recipe.error < 1e-3 ? 1e-6 : 1e-3;
  Normalizing found;
  for (size_t c = 0; c < recipe.gain.size(); ++c) {
    found.mean.push_back(std::round(-recipe.offset[c] / recipe.gain[c] / 255 / step) * step);
    found.deviation.push_back(1 / recipe.gain[c] / 255);
  }
  return found;
}

std::string scale_text(const PictureRecipe& recipe) {
  auto [mean, deviation] = normalizing_of(recipe);
  // Programs that do not divide by 255 state their constants in grey levels.
  const bool is_in_levels = std::abs(deviation.front()) < 0.02;
  for (double& value : mean) value *= is_in_levels ? 255 : 1;
  for (double& value : deviation) value *= is_in_levels ? 255 : 1;
  std::string text = is_in_levels ? "pixel" : "pixel / 255";
  if (const std::string less = channel_values_text(mean, is_in_levels ? 4 : 3); less != "0")
    text = fmt::format("({} - {})", text, less);
  if (const std::string over = channel_values_text(deviation, 3); over != "1") text += " / " + over;
  return text == "pixel" ? "the pixels as they are, from 0 to 255" : text;
}

// A program may swap the channels before it normalises them, or after.
bool has_same_scale(const PictureRecipe& reference, const PictureRecipe& test, bool may_be_reversed) {
  const size_t count = reference.gain.size();
  const double limit = policy::most_rounding_in_levels * (reference.is_exact && test.is_exact ? 1 : 2);
  const auto agrees = [&](bool is_reversed) {
    for (size_t c = 0; c < count; ++c) {
      const size_t own = std::min(is_reversed ? count - 1 - c : c, test.gain.size() - 1);
      for (const double pixel : {0.0, 255.0}) {
        const double value = test.gain[own] * pixel + test.offset[own];
        if (std::abs((value - reference.offset[c]) / reference.gain[c] - pixel) > limit) return false;
      }
    }
    return true;
  };
  return agrees(false) || (may_be_reversed && agrees(true));
}

std::vector<double> padding_levels(const PictureRecipe& recipe) {
  std::vector<double> levels;
  for (size_t c = 0; c < recipe.padding.size(); ++c) levels.push_back(std::round(recipe.padding_level(c) * 2) / 2);
  return levels;
}

// Programs pad before they normalise, or after.
bool has_same_padding(const PictureRecipe& reference, const PictureRecipe& test) {
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= policy::most_rounding_in_levels; };
  return reference.padding == test.padding ||
         std::ranges::is_permutation(padding_levels(reference), padding_levels(test), is_near);
}

std::string framing_text(const PictureRecipe& recipe) {
  const PictureWindow& window = recipe.window;
  const auto corner = [](const Extent& at) { return fmt::format("({}, {})", std::abs(at[1]), std::abs(at[0])); };
  const std::string size = extent_text(window.resized);
  if (window.cut != recipe.picture)
    return fmt::format("crops {} from {}, and resizes that to {}", extent_text(window.cut), corner(window.first), size);
  if (!recipe.padding.empty())
    return fmt::format("letterboxes it: {} at {} in {}, padded with {}", size, corner(window.offset),
                       extent_text(recipe.tensor), channel_values_text(padding_levels(recipe), 4));
  if (window.resized == recipe.tensor) return "stretches it to " + size;
  return fmt::format("resizes it to {}, and crops {} from {}", size, extent_text(recipe.tensor), corner(window.offset));
}

std::string turn_text(unsigned turn) {
  constexpr std::array texts = {"leaves the picture upright",
                                "swaps the picture's rows and columns",
                                "flips the picture upside down",
                                "turns the picture by 90 degrees to the left",
                                "mirrors the picture",
                                "turns the picture by 90 degrees to the right",
                                "turns the picture by 180 degrees",
                                "mirrors the picture along its other diagonal"};
  return texts.at(turn);
}

bool has_same_framing(const PictureRecipe& reference, const PictureRecipe& test) {
  if (reference.tensor != test.tensor) return false;
  const bool is_same_picture = reference.picture == test.picture;
  return (is_same_picture ? reference.window == test.window
                          : !have_none_in_common(reference.framings, test.framings)) &&
         (reference.padding.empty() || test.padding.empty() || has_same_padding(reference, test));
}

// The first of the first recipe's values that most of the others have too.
template <typename Item>
Item commonest(const std::vector<PictureRecipe>& recipes, std::vector<Item> PictureRecipe::* field) {
  std::vector<Item> all;
  for (const PictureRecipe& recipe : recipes) all.insert(all.end(), (recipe.*field).begin(), (recipe.*field).end());
  return *std::ranges::max_element(all, {}, [&](const Item& item) {
    return std::ranges::count_if(recipes,
                                 [&](const PictureRecipe& each) { return std::ranges::count(each.*field, item) > 0; });
  });
}

// The transforms that frame the picture. What they cannot do is added to `lacking`.
std::vector<std::string> framing_transforms(std::vector<PictureRecipe> recipes, std::vector<std::string>& lacking) {
  using enum Framing::Kind;
  using enum Framing::Place;
  const Extent tensor = recipes.front().tensor;
  const bool has_one_size = std::ranges::count(recipes, tensor, &PictureRecipe::tensor) == std::ssize(recipes);
  for (PictureRecipe& recipe : has_one_size ? std::span<PictureRecipe>() : std::span(recipes))
    std::ranges::stable_partition(recipe.framings, [](const Framing& each) { return each.kind != stretch; });
  const Framing framing = commonest(recipes, &PictureRecipe::framings);
  const Resizer& resizer = resizers()[commonest(recipes, &PictureRecipe::resizers)];
  if (resizer.settings == nullptr) lacking.push_back(fmt::format("resizes with {}", resizer.name));
  const bool crops = framing.kind != stretch && framing.kind != letterbox;
  if (framing.round == Framing::Round::up || framing.place == center_up || framing.kind == cut_first ||
      (crops && framing.place == start))
    lacking.push_back(framing_text(recipes.front()));
  const std::string whole = fmt::format("[{}, {}]", tensor[0], tensor[1]);
  const std::string round = framing.round == Framing::Round::down ? "" : ", round: true";
  const std::string size = framing.kind == stretch ? "size: " + whole
                           : framing.kind == letterbox
                               ? "fit: " + (has_one_size ? whole : std::to_string(framing.size)) + round
                           : framing.kind == square     ? fmt::format("size: {}", framing.size)
                           : framing.kind == short_side ? fmt::format("short: {}{}", framing.size, round)
                                                        : fmt::format("short: {}", std::ranges::min(tensor));
  std::vector<std::string> transforms;
  if (framing.kind != unscaled)
    transforms.push_back(
        fmt::format("resize: {{{}, {}}}", size, (resizer.settings != nullptr ? resizer : resizers().front()).settings));
  if (const auto padded =
          std::ranges::find_if(recipes, [](const PictureRecipe& each) { return !each.padding.empty(); });
      padded != recipes.end()) {
    int64_t multiple = 32;
    for (const PictureRecipe& each : recipes) multiple = std::gcd(multiple, std::gcd(each.tensor[0], each.tensor[1]));
    transforms.push_back(fmt::format("pad: {{{}, value: {}, place: {}}}",
                                     has_one_size ? "size: " + whole : fmt::format("multiple: {}", multiple),
                                     channel_values_text(padding_levels(*padded), 4),
                                     framing.place == start ? "right_bottom"
                                     : framing.place == end ? "left_top"
                                                            : "center"));
  }
  if (crops && has_one_size)
    transforms.push_back(fmt::format("center_crop: {{size: {}, library: {}}}", whole,
                                     framing.place == center_even ? "torchvision" : "mmaction2"));
  return transforms;
}

}  // namespace

std::vector<ProvedCause> recipe_differences(const PictureRecipe& reference, const PictureRecipe& test) {
  std::vector<ProvedCause> causes;
  const auto add = [&](CauseKind kind, const std::string& evidence) {
    causes.push_back({kind, evidence, advice_on_input(kind)});
  };
  const bool has_other_colors = have_none_in_common(reference.colors, test.colors);
  if (has_other_colors)
    add(CauseKind::input_channel_order,
        fmt::format("the app feeds {}, and the reference {}", uppercase(name_of(test.colors.front())),
                    uppercase(name_of(reference.colors.front()))));
  if (reference.is_misread != test.is_misread) {
    const PictureRecipe& wrong = test.is_misread ? test : reference;
    add(CauseKind::input_layout,
        fmt::format("{} fills a tensor that has its channels {} with memory that has them {}",
                    test.is_misread ? "the app" : "the reference", wrong.channels_last ? "last" : "first",
                    wrong.channels_last ? "first" : "last"));
  }
  if (reference.applies_exif != test.applies_exif)
    add(CauseKind::input_geometry,
        test.applies_exif ? "the app turns the picture as its EXIF data say, and the reference ignores them"
                          : "the app ignores the picture's EXIF orientation, and the reference applies it");
  if (reference.turn != test.turn)
    add((reference.turn | test.turn) == transposed ? CauseKind::input_layout : CauseKind::input_geometry,
        fmt::format("the app {}, and the reference {}", turn_text(test.turn), turn_text(reference.turn)));
  if (!has_same_framing(reference, test))
    add(CauseKind::input_geometry, fmt::format("given a picture of {}, the app {}; the reference {}",
                                               extent_text(test.picture), framing_text(test), framing_text(reference)));
  if (have_none_in_common(reference.resizers, test.resizers))
    add(CauseKind::input_resize,
        fmt::format("the app resizes with {}, and the reference with {}", resizers()[test.resizers.front()].name,
                    resizers()[reference.resizers.front()].name));
  // A grey picture does not show whether the channels are swapped.
  const auto is_open = [](const PictureRecipe& each) {
    return std::ranges::count(each.colors, each.colors.front()) < std::ssize(each.colors);
  };
  if (!has_same_scale(reference, test, has_other_colors || is_open(test)))
    add(CauseKind::input_scale,
        fmt::format("the app feeds {}, and the reference {}", scale_text(test), scale_text(reference)));
  return causes;
}

std::string recipe_as_configuration(const std::vector<PictureRecipe>& recipes) {
  const PictureRecipe& best = *std::ranges::min_element(recipes, {}, &PictureRecipe::error);
  std::vector<std::string> lacking;
  if (best.turn != 0) lacking.push_back(turn_text(best.turn));
  if (best.is_misread) lacking.emplace_back("has the channels in another place than the shape says");
  std::vector<std::string> transforms = framing_transforms(recipes, lacking);
  const auto [mean, deviation] = normalizing_of(best);
  transforms.push_back(fmt::format("normalize: {{divide: 255, mean: {}, std: {}}}", channel_values_text(mean, 6),
                                   channel_values_text(deviation, 6)));
  std::string text;
  for (const std::string& each : lacking)
    text += fmt::format("# The program {}. eval cannot, so this is only the nearest.\n", each);
  const bool ignores_exif = std::ranges::any_of(recipes, [](const PictureRecipe& each) { return !each.applies_exif; });
  return text + fmt::format("version: 1\nchannels: {}\nexif: {}\nlayout: {}\npreprocess:\n  - {}\n",
                            name_of(commonest(recipes, &PictureRecipe::colors)), ignores_exif ? "ignore" : "apply",
                            best.channels_last ? "nhwc" : "nchw", join(transforms, "\n  - "));
}

}  // namespace twinrun
