// Where a job's samples come from. docs/inputs.md lists the formats.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun {

// A pixel becomes (value * scale - mean) / std.
struct PictureOptions {
  std::optional<int> height;  // If absent, the model's input size is used.
  std::optional<int> width;
  std::optional<double> scale;  // The default is 1/255 for a float input, and 1 for an integer one.
  std::vector<double> mean;     // One value, or one for each channel in the model's order.
  std::vector<double> std;
  std::string channels;  // "rgb", "bgr" or "gray"; by the model's channel count when empty.
  std::string layout;    // "nchw" or "nhwc"; by the model's shape when empty.
};

struct InputPath {
  std::string name;  // The one input that it feeds; empty if the path holds whole samples.
  std::filesystem::path path;
  // If set, this makes one sample for the model's inputs, and the path only names it.
  std::function<Tensors(const std::vector<Port>&)> read;
  std::string note;  // What the result should say about that sample.
};

// With neither paths nor samples, inputs are made from the seed.
struct InputOptions {
  std::vector<InputPath> paths;
  std::vector<Tensors> samples;
  // The key is the name of an input or of a dynamic axis. An empty key stands for the model's only input.
  std::map<std::string, Shape> shapes;
  std::map<std::string, DType> dtypes;
  std::map<std::string, double> fills;  // Inputs that hold one value throughout, such as a sample rate.
  size_t seeded_samples = 4;
  PictureOptions pictures;
  std::string preset;  // One of eval's, which prepares the pictures and videos in place of `pictures`.
};

}  // namespace twinrun
