// The folder of --out: each sample's prediction from each back end, saved as it comes. docs/datasets.md has the format.
#pragma once

#include "evaluation/decode/predictor.h"
#include "evaluation/preprocess/prefetch.h"

namespace twinrun {

// A PredictionStore saves predictions, and loads them again when an interrupted run is resumed.
class PredictionStore {
 public:
  // An unfinished run with the same fingerprint is resumed. A finished run is replaced, and so is any run if either
  // fingerprint is empty. Throws if the folder holds anything else, or if another run is using it.
  PredictionStore(fs::path folder, const Dataset& dataset, std::vector<std::string> backends, std::string fingerprint);

  // Whether the resumed run saved every back end's prediction for every sample of the chunk.
  bool has(const Chunk& chunk) const;
  Prediction load(size_t backend, size_t index) const;
  void save(size_t backend, size_t index, const Prediction& prediction);
  void finish();

 private:
  fs::path file_of(size_t backend, size_t index) const;
  bool can_resume();
  // Removes the replaced run and sets up the folder. It is put off until the first prediction, so that a run that
  // cannot start does not destroy an earlier one.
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
  size_t old_backends_ = 0;  // The number of back ends in the run that is replaced.
  std::map<std::pair<size_t, size_t>, SampleWarnings> warnings_;
};

}  // namespace twinrun
