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
  std::optional<int> digits;  // The number of significant digits, if the values were read from rounded text.
  std::vector<std::string> notes;

  size_t size() const { return sources.size(); }
  Sample at(size_t index) const { return {sources[index].name, sources[index].read()}; }
};

// Hints for reading files that do not state their own names, types or shapes.
struct Reading {
  bool outputs = false;      // Read the outputs of a folder that holds both inputs and outputs.
  bool last_runner = false;  // Read the last runner of a Polygraphy file, rather than the first.
  std::vector<Port> ports;
  PictureOptions pictures;
};

// The tensors of one run in the order in which they were computed: a file that holds them all, or a folder of numbered
// files. Raw files become vectors of that type.
Tensors read_dump(const fs::path& path, DType raw_type);

// Lists the samples in a file or a folder, in any format of docs/inputs.md. Throws if there are none.
Samples list_samples(const fs::path& path, const Reading& reading);

// Whether its name is that of a file of tensors, or of a picture.
bool holds_one_sample(const fs::path& path);

}  // namespace twinrun
