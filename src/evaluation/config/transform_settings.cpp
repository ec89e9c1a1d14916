#include "evaluation/config/transform_settings.h"

#include <algorithm>
#include <cmath>

namespace twinrun {
namespace {

constexpr int64_t largest_side = 1 << 15;

template <typename Sized>
void set_size(Sized& transform, const Setting& setting) {
  const auto [height, width] = read_size(setting);
  transform.height = height;
  transform.width = width;
}

Resize read_resize(const Setting& setting) {
  if (!setting.is_map() || setting.find("library") == nullptr)
    setting.fail(
        "needs a size and a library, as in {size: 224, library: opencv}: OpenCV and Pillow give different pixels");
  Resize resize{.as_pillow = setting.at("library").choice({"opencv", "pillow"}) == 1};
  int sizes = 0;
  const auto sized = [&](Resize::Mode mode) {
    return [&, mode](const Setting& value) { set_size(resize, value), resize.mode = mode, ++sizes; };
  };
  setting.read({{"size", sized(Resize::Mode::exact)},
                {"short", sized(Resize::Mode::short_side)},
                {"fit", sized(Resize::Mode::fit)},
                {"longest", [&](const Setting& value) { resize.longest = value.integer(1, largest_side); }},
                {"round", [&](const Setting& value) { resize.rounds = value.flag(); }},
                {"filter", [&](const Setting& value) { resize.filter = read_filter(value, resize.as_pillow); }},
                {"library"}});
  if (sizes != 1) setting.fail("needs exactly one of size, short and fit");
  if (resize.mode == Resize::Mode::short_side ? resize.height != resize.width : resize.longest > 0)
    setting.fail("takes one number for short, and longest only with short");
  return resize;
}

Crop read_crop(const Setting& setting, Crop::Kind kind) {
  Crop crop{.kind = kind};
  if (!setting.is_map() || kind != Crop::Kind::center) {
    set_size(crop, setting);
    return crop;
  }
  setting.read({{"size", [&](const Setting& value) { set_size(crop, value); }},
                {"fraction", [&](const Setting& value) { crop.fraction = value.number(0.01, 1); }},
                {"library", [&](const Setting& value) {
                   crop.as_torchvision = value.choice({"mmaction2", "torchvision"}) == 1;
                 }}});
  if ((crop.height > 0) == (crop.fraction > 0)) setting.fail("needs either a size or a fraction");
  return crop;
}

Pad read_pad(const Setting& setting) {
  Pad pad;
  setting.read({{"size", [&](const Setting& value) { set_size(pad, value); }},
                {"multiple", [&](const Setting& value) { pad.multiple = value.integer(1, largest_side); }},
                {"place",
                 [&](const Setting& value) {
                   pad.place = static_cast<Pad::Place>(value.choice({"center", "right_bottom", "left_top"}));
                 }},
                {"value", [&](const Setting& value) { pad.value = read_channel_values(value); }}});
  return pad;
}

Normalize read_normalize(const Setting& setting) {
  Normalize normalize;
  setting.read({{"divide", [&](const Setting& value) { normalize.divide = value.number(1e-9, 1e9); }},
                {"mean", [&](const Setting& value) { normalize.mean = read_channel_values(value); }},
                {"std", [&](const Setting& value) { normalize.std = read_channel_values(value, true); }}});
  return normalize;
}

}  // namespace

std::array<int64_t, 2> read_size(const Setting& setting) {
  const std::vector<Setting> sides = setting.items();
  if (sides.empty() || sides.size() > 2) setting.fail("takes one number, or [height, width]");
  return {sides.front().integer(1, largest_side), sides.back().integer(1, largest_side)};
}

std::vector<double> read_channel_values(const Setting& setting, bool divides) {
  std::vector<double> values = setting.numbers();
  if (values.size() != 1 && values.size() != 3) setting.fail("takes one number, or one for each of three channels");
  if (divides && std::ranges::count(values, 0.0) > 0) setting.fail("holds a zero, and pixels are divided by it");
  return values;
}

Filter read_filter(const Setting& setting, bool as_pillow) {
  using enum Filter;
  if (as_pillow) {
    return std::array{nearest, bilinear, bicubic, lanczos, box, hamming, bilinear, bicubic, lanczos}[setting.choice(
        {"nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "linear", "cubic", "antialias"})];
  }
  return std::array{nearest, bilinear, bicubic, lanczos, area, bilinear, bicubic, lanczos}[setting.choice(
      {"nearest", "bilinear", "bicubic", "lanczos", "area", "linear", "cubic", "lanczos4"})];
}

std::vector<PictureTransform> read_transforms(const Setting& list) {
  std::vector<PictureTransform> transforms;
  const auto crop = [&](Crop::Kind kind) {
    return [&, kind](const Setting& value) { transforms.emplace_back(read_crop(value, kind)); };
  };
  const auto letterbox = [&](const Setting& value) {
    const auto [height, width] = read_size(value);
    transforms.emplace_back(Resize{.mode = Resize::Mode::fit, .height = height, .width = width, .rounds = true});
    transforms.emplace_back(Pad{.height = height, .width = width, .value = {114}});
  };
  for (const Setting& transform : list.items()) {
    transform.read({{"resize", [&](const Setting& value) { transforms.emplace_back(read_resize(value)); }},
                    {"center_crop", crop(Crop::Kind::center)},
                    {"three_crop", crop(Crop::Kind::three)},
                    {"ten_crop", crop(Crop::Kind::ten)},
                    {"pad", [&](const Setting& value) { transforms.emplace_back(read_pad(value)); }},
                    {"letterbox", letterbox},
                    {"normalize", [&](const Setting& value) { transforms.emplace_back(read_normalize(value)); }}});
  }
  return transforms;
}

}  // namespace twinrun
