// How a program makes a tensor from a picture file. Each pair of numbers is (y, x).
#pragma once

#include <array>
#include <compare>

#include "formats/pixels.h"

namespace twinrun {

using Extent = std::array<int64_t, 2>;

// What becomes of one picture: a part is cut out, resized, and laid into the tensor. Where it reaches beyond the
// tensor it is cropped, and where it does not fill that it is padded.
struct PictureWindow {
  Extent first{};
  Extent cut{};
  Extent resized{};
  Extent offset{};

  auto operator<=>(const PictureWindow&) const = default;
};

// The rule that gives a picture of any size its window.
struct Framing {
  enum class Kind {
    stretch,
    letterbox,
    unscaled,
    short_side,  // The short side becomes `size`, and the tensor is cropped from that.
    square,      // Both sides do.
    cut_first,   // The largest part that has the tensor's proportions is resized.
  };
  enum class Round { down, nearest, up };
  // Half of an odd margin is rounded down, to the even number as torchvision does, or up.
  enum class Place { center, center_even, center_up, start, end };

  Kind kind = Kind::stretch;
  int64_t size = 0;
  Round round = Round::down;
  Place place = Place::center;

  auto operator<=>(const Framing&) const = default;
};

// Every rule that could give a tensor of that size, the usual ones first.
std::vector<Framing> framings_for(const Extent& tensor);
// Nothing if the rule makes no sense for that picture.
std::optional<PictureWindow> window_of(const Framing& framing, const Extent& picture, const Extent& tensor);

struct Resizer {
  const char* name;
  const char* settings;  // For eval's `resize`. Null if that has no such filter.
  Tensor (*apply)(const Tensor& picture, const Extent& size);
};

const std::vector<Resizer>& resizers();

// One of the eight ways to turn and mirror a picture, as a sum of these.
enum Turn : unsigned { transposed = 1, upside_down = 2, mirrored = 4 };
Tensor turned(const Tensor& picture, unsigned turn);

// What was recovered from one file and its tensor. Where that leaves a choice, all that fit are listed, the best first.
struct PictureRecipe {
  bool has_exif = false;  // The file says that it must be turned.
  bool applies_exif = true;
  unsigned turn = 0;
  bool is_misread = false;
  bool channels_last = false;
  Extent picture{};  // After it was turned.
  Extent tensor{};
  PictureWindow window;
  std::vector<Framing> framings;
  std::vector<size_t> resizers;
  std::vector<Colors> colors;
  // For each channel of the tensor, a value is gain * pixel + offset.
  std::vector<double> gain;
  std::vector<double> offset;
  std::vector<double> padding;  // As the tensor has it. Empty if there is none.
  double error = 0;             // Of the tensor that it makes, in grey levels, as a root mean square.
  bool is_exact = false;        // No value is off by more than rounding.

  double padding_level(size_t channel) const { return (padding[channel] - offset[channel]) / gain[channel]; }
};

}  // namespace twinrun
