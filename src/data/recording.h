// Reads and writes recordings, the folders that `twinrun run` saves. docs/recordings.md describes the format.
#pragma once

#include <map>

#include "core/error_profile.h"
#include "data/samples.h"
#include "twinrun/result.h"

namespace twinrun {

inline constexpr int recording_version = 1;

struct RecordedSample {
  std::string name;
  std::string inputs_sha256;
};

struct Recording {
  BackendReport backend;
  Precision model_precision = Precision::fp32;
  Precision weight_precision = Precision::fp32;
  bool quantized = false;
  bool seeded_inputs = false;
  bool precision_asked = false;                 // The user chose the precision with precision= in the spec.
  std::optional<BackendReport> full_precision;  // The second run, if the first was at a lower precision.
  std::vector<Precision> noise;
  std::vector<RecordedSample> samples;
  Provenance provenance;
};

enum class Recorded { inputs, outputs, full_precision_outputs };

// The rounding noise of one sample, by precision and then by output name.
using RecordedNoise = std::map<Precision, std::map<std::string, ErrorProfile>>;

// What plain conversions cost on one sample, by the name of the Conversion.
using RecordedYardsticks = std::map<std::string, Deviations>;

bool is_recording(const fs::path& path);
Recording read_recording(const fs::path& folder);
Samples recorded_samples(const fs::path& folder, const Recording& recording, Recorded part);
RecordedNoise read_recorded_noise(const fs::path& folder, size_t sample);
// Empty for a recording that has none.
RecordedYardsticks read_recorded_yardsticks(const fs::path& folder, size_t sample);

void write_recording(const fs::path& folder, const Recording& recording);
void write_recorded(const fs::path& folder, size_t sample, Recorded part, const Tensors& tensors);
void write_recorded_noise(const fs::path& folder, size_t sample, const RecordedNoise& noise);
void write_recorded_yardsticks(const fs::path& folder, size_t sample, const RecordedYardsticks& yardsticks);

}  // namespace twinrun
