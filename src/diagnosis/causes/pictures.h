// Tensors that hold pictures, and the mistakes of preprocessing that two of them prove without the file they came from.
#pragma once

#include <array>

#include "verdict/causes.h"

namespace twinrun {

// Whether the tensor's shape is that of one picture, and if so whether its channels come last.
std::optional<bool> has_channels_last(const Shape& shape);

// As float32 [height, width, channels]. With `is_misread`, the memory is taken to be in the other layout than the shape
// says. The shape must be a picture's.
Tensor as_picture(const Tensor& tensor, bool is_misread = false);

// The picture without the rows and columns of one colour around it. It stays whole if it has nothing else.
Tensor without_padding(const Tensor& picture);

// The middle channel, which RGB and BGR share, at a fixed small size.
std::vector<double> thumbnail_of(const Tensor& picture);

// Zero if either list is constant. They have one length.
double correlation(std::span<const double> a, std::span<const double> b);

// The least one grey level can be worth in each channel, since the values span 255 levels at most.
std::vector<double> least_grey_levels(const Tensor& picture);

// The line y = gain * x + offset that fits some points best.
class LineFit {
 public:
  void add(double x, double y) {
    sums_ = {sums_[0] + 1, sums_[1] + x, sums_[2] + y, sums_[3] + x * x, sums_[4] + x * y};
  }
  // NaN if x does not vary.
  double gain() const {
    return (sums_[0] * sums_[4] - sums_[1] * sums_[2]) / (sums_[0] * sums_[3] - sums_[1] * sums_[1]);
  }
  double offset() const { return (sums_[2] - gain() * sums_[1]) / sums_[0]; }

 private:
  std::array<double, 5> sums_{};
};

// As in "0.5" or "[0.485, 0.456, 0.406]".
std::string channel_values_text(const std::vector<double>& values, int digits);

struct PictureDifference {
  std::vector<ProvedCause> causes;
  std::string hint;  // What it looks like beyond those, as a sentence.
};

// Nothing is found unless both tensors have a picture's shape.
PictureDifference picture_difference(const Tensor& reference, const Tensor& test);

// What to do about each cause of this kind.
std::string advice_on_input(CauseKind kind);

}  // namespace twinrun
