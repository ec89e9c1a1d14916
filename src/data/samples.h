// Lists of samples. Each is read only when it is asked for, so memory does not grow with their number.
#pragma once

#include <functional>

#include "core/file.h"
#include "twinrun/inputs.h"
#include "twinrun/port.h"

namespace twinrun {

struct Sample {
  std::string name;
  Tensors tensors;
};

struct Samples {
  struct Source {
    std::string name;
    std::function<Tensors()> read;
  };
  std::vector<Source> sources;
  bool seeded = false;
  std::optional<int> digits;  // The values were printed with only so many.
  std::vector<std::string> notes;

  size_t size() const { return sources.size(); }
  Sample at(size_t index) const { return {sources[index].name, sources[index].read()}; }
};

// What helps to read files that do not describe themselves.
struct Reading {
  bool outputs = false;      // In folders that hold both: the outputs, not the inputs.
  bool last_runner = false;  // In a Polygraphy file with several: the last, not the first.
  std::vector<Port> ports;
  PictureOptions pictures;
};

// A file or a folder, in any format of docs/inputs.md. Throws if it holds no sample.
Samples list_samples(const fs::path& path, const Reading& reading);

}  // namespace twinrun
