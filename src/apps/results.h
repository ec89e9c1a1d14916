// What a program has printed or written, for each of its inputs.
#pragma once

#include <map>

#include "watch/program.h"

namespace twinrun {

struct SampleResult {
  std::string text;
  Tensors arrays;
  fs::path coco;  // A .json file, which holds boxes as COCO's results if the results are boxes.
};

// By the input's file name. A program that gives one result for all its inputs has that under the empty name.
using ProgramResults = std::map<std::string, SampleResult>;

// With `names_frames`, a column of the rows says which input they are for, so they stay as they are.
ProgramResults results_of(const Watched& watched, const ProgramInputs& inputs, bool names_frames);

// All in one, in the order of the inputs.
ProgramResults joined(const ProgramResults& results, const ProgramInputs& inputs);

}  // namespace twinrun
