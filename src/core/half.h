// 16-bit floats, which round to the nearest even value as hardware does.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace twinrun {

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffffU;
    uint32_t narrow = 0x7c00;
    if (std::isnan(value)) {
      narrow = 0x7e00;
    } else if (std::abs(value) < 0x1p-14F) {
      narrow = static_cast<uint32_t>(std::nearbyint(std::abs(value) * 0x1p24F));
    } else if (std::abs(value) < 65520.0F) {
      narrow = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(((wide >> 16) & 0x8000) | narrow);
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    float value = static_cast<float>(magnitude) * 0x1p-24F;
    if (magnitude >= 0x7c00) {
      value = std::bit_cast<float>((magnitude << 13) | 0x7f800000U);
    } else if (magnitude >= 0x400) {
      value = std::bit_cast<float>((magnitude << 13) + (112U << 23));
    }
    return (bits & 0x8000) != 0 ? -value : value;
  }
  explicit operator double() const { return static_cast<float>(*this); }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = static_cast<uint16_t>(std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
  explicit operator double() const { return static_cast<float>(*this); }
};

}  // namespace twinrun
