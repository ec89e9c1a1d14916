// Reads texts and lists recordings, with their labels or transcripts. Prompts and datasets both come through this.
#pragma once

#include <optional>
#include <vector>

#include "formats/headed_table.h"

namespace twinrun {

struct TextSample {
  std::string name;                // As in "line 3", or the name of a recording.
  std::vector<std::string> texts;  // A text, a pair of them, or none for a recording.
  std::string label;               // A text's label as it is written, or a recording's transcript.
  fs::path sound;
};

struct TextSource {
  fs::path data;
  fs::path labels;
  std::vector<std::string> text_columns;
  std::string label_column;
  std::optional<bool> is_sound;  // If absent, the data decides.
  bool of_prompts = false;       // Each sample is then one text, and the user has no setting to name its column.
};

struct TextSamples {
  std::vector<TextSample> samples;
  bool is_sound = false;
  bool has_labels = false;
  std::vector<std::string> notes;
};

// Throws if the files can be read in more than one way.
TextSamples read_text_samples(const TextSource& source);

}  // namespace twinrun
