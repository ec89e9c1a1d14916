// What the watched programs of the tests share. Each reads eight floats from a file, and prints four results.
// usage: PROGRAM WAY MODEL FILE [INPUT_GAIN [RESULT_GAIN]]
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

struct App {
  App(int argc, char** argv) : way(argv[1]), model(argv[2]), result_gain(argc > 5 ? std::strtof(argv[5], nullptr) : 1) {
    std::ifstream(argv[3], std::ios::binary).read(reinterpret_cast<char*>(input.data()), sizeof input);
    for (float& value : input) value *= argc > 4 ? std::strtof(argv[4], nullptr) : 1;
  }

  void print(const float* outputs) const {
    for (int i = 0; i < 4; ++i) std::printf("%.6f\n", outputs[i] * result_gain);
  }

  std::string_view way;
  const char* model;
  float result_gain;
  std::array<float, 8> input{};
};
