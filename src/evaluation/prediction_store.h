// The folder of --out: each sample's prediction from each back end, saved as it comes. docs/eval.md has the format.
#pragma once

#include "evaluation/decode/predictor.h"
#include "evaluation/preprocess/prefetch.h"

namespace twinrun {

class PredictionStore {
 public:
  // An unfinished run with the same fingerprint goes on. A finished run is replaced, and so is any with an empty
  // fingerprint. Throws if the folder holds anything else, or another run is using it.
  PredictionStore(fs::path folder, const Dataset& dataset, std::vector<std::string> backends, std::string fingerprint);

  bool has(const Chunk& chunk) const;
  Prediction load(size_t backend, size_t index) const;
  void save(size_t backend, size_t index, const Prediction& prediction);
  void finish();

 private:
  fs::path file_of(size_t backend, size_t index) const;
  bool can_resume();
  // Only with the first prediction, so that a run that cannot start costs no earlier one.
  void begin();
  void read_warnings();
  void write_manifest(bool finished) const;

  fs::path folder_;
  const Dataset& dataset_;
  std::vector<std::string> backends_;
  std::string fingerprint_;
  Descriptor lock_;
  Descriptor warnings_file_;
  bool resumes_ = false;
  size_t old_backends_ = 0;  // Of the run that is replaced.
  std::map<std::pair<size_t, size_t>, SampleWarnings> warnings_;
};

}  // namespace twinrun
