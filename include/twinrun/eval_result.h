// What eval returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/score_result.h"

namespace twinrun {

// A sample on which a back end's prediction differs from the first back end's.
struct Flip {
  std::string sample;
  double agreement = 0;
  // The true class, the first back end's and this one's, for tasks that have one class for each sample.
  std::optional<int64_t> label;
  std::optional<int64_t> first;
  std::optional<int64_t> predicted;
  Scene thumbnail;   // For the HTML report. Only the first few flips in a dataset of pictures have one.
  std::string text;  // The start of the sample's text; for a recording, both transcripts.
};

// McNemar's test of top-1 accuracy against the first back end.
struct McNemar {
  size_t lost = 0;
  size_t gained = 0;
  double p_value = 1;
};

struct Confusion {
  int64_t label = 0;
  int64_t predicted = 0;
  uint64_t count = 0;
};

struct Transcript {
  std::string sample;
  std::string text;
};

// What one of the forms of a model in a folder costs, and how sure its score is.
struct Variant {
  uint64_t bytes = 0;  // Of all its files.
  double ms_per_sample = 0;
  double low = 0;  // The 95% interval of the result's metric.
  double high = 0;
};

struct BackendRun {
  BackendReport backend;
  std::vector<Flip> flips;  // Sorted by agreement, lowest first.
  std::optional<McNemar> mcnemar;
  std::vector<Confusion> confusion;     // The cells of the confusion matrix that are not zero.
  std::vector<Transcript> transcripts;  // For speech.
  std::optional<Variant> variant;
};

struct SkippedSample {
  std::string sample;
  std::string reason;
};

// `protocol` is "kitti" for lidar with labels, and otherwise the task.
struct EvalResult : ScoreResult {
  std::string task;
  bool has_labels = false;
  std::vector<BackendRun> runs;   // One for each of `results`.
  std::vector<Failure> failures;  // Back ends that gave no answer; they are in neither list.
  std::vector<SkippedSample> skipped;
  size_t resumed = 0;  // Samples that were taken from an interrupted run.
  double seconds = 0;  // From the first sample to the last.
  // The result of a shard has no scores. It has `saved` instead, the JSON from which `report` computes them.
  std::optional<Shard> shard;
  std::string saved;
};

Document describe(const EvalResult& result);

}  // namespace twinrun
