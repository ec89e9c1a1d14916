// The sides of diff: recordings and plain files of outputs, with what is needed to judge them as live runs are judged.
#pragma once

#include "data/recording.h"
#include "passes/precisions.h"

namespace twinrun {

struct SavedRun {
  fs::path path;
  std::optional<Recording> recording;  // Absent for plain files.
  Samples outputs;
  std::optional<Samples> rerun;  // The outputs of a second run at full precision, if one was recorded.
  Tensors dump;                  // For diff --layers: all the tensors of one run. The last one is the output.

  BackendReport report() const { return recording ? recording->backend : BackendReport{.name = path}; }
};

SavedRun open_saved_run(const fs::path& path, const Reading& reading);

// `like` is the reference, whose layout the output then gets. Throws if there is one tensor only.
SavedRun open_dump(const fs::path& path, DType raw_type, const SavedRun* like);
// The type and the shape that raw files are read with. What the options leave open is taken from the `other` side.
std::vector<Port> raw_ports(const DiffOptions& options, const fs::path& other);

// For each sample of the reference, its index on the test side.
std::vector<size_t> pair_samples(const SavedRun& reference, const SavedRun& test, std::vector<std::string>& notes);

// Throws unless both runs had the same inputs. The same values in a narrower type count as the same.
void require_same_inputs(const Sample& reference, const Tensors& test, const fs::path& path);

// Names the unnamed tensors output_0, output_1 and so on.
Tensors with_default_names(Tensors tensors);

Precisions precisions_of(const SavedRun& reference, const SavedRun& test);

// The noise that was recorded for a sample. `renamed` gives the reference's names for the test side's outputs.
Noise stored_noise(const SavedRun& saved, size_t sample, const MatchRule& rule, const std::vector<Pair>& renamed);

// Outputs that were printed with few digits are off by more than the measured noise, so this adds that error to it.
Noise with_printing_error(const Noise& noise, const Tensors& expected, int digits);

}  // namespace twinrun
