// Judges the outputs of one run against the reference's, sample by sample.
#pragma once

#include "data/samples.h"
#include "detection/box_accumulator.h"
#include "detection/score_channels.h"
#include "verdict/check_kind.h"
#include "verdict/output_accumulator.h"

namespace twinrun {

// A sample on which an output failed, kept for the search for causes and culprits.
struct FailedSample {
  size_t index = 0;
  Sample sample;
  Tensors reference;                // The outputs that have a partner on the test side.
  Tensors test;                     // Their partners, under the reference's names.
  std::vector<std::string> failed;  // The names of the outputs that failed.
  std::map<std::string, ErrorProfile> noise;
  double ratio = 0;  // The largest of any output.
};

struct SampleOutcome {
  bool passed = true;
  double ratio = 0;  // The largest of any output.
};

// Judges the samples of one check as they come, and keeps only sums and the worst few.
class CheckAccumulator {
 public:
  CheckAccumulator(CheckKind kind, MatchRule rule)
      : kind_(kind), rule_(std::move(rule)), boxes_(rule_.criteria.box_outputs, rule_.shown_precision()) {}

  // `sample.tensors` are the inputs. They are empty where those are not known, as for saved outputs.
  SampleOutcome add(size_t index, const Sample& sample, const Tensors& reference, const Tensors& test, Noise& noise);
  // `advice` gets what would settle a check that is inconclusive, which its reason has too.
  Check finish(std::string* advice = nullptr) const;
  std::vector<std::string> notes() const;

  CheckKind kind() const { return kind_; }
  const MatchRule& rule() const { return rule_; }
  const Pairing& pairing() const { return pairing_; }
  bool is_empty() const { return samples_ == 0; }
  // Whether the noise of some output could not be measured.
  bool uses_stated_bound() const;
  // Whether an output passed on every sample, and is still useless.
  bool is_ruined() const;
  // The sample with the largest ratio, whether or not it failed.
  size_t worst_index() const { return worst_index_; }
  // The coarsest resolution_of() among the outputs, on the first sample.
  std::optional<double> resolution() const { return resolution_; }
  void set_nodes_verdict(std::optional<Verdict> verdict);
  // Seeded inputs excuse the samples that are still to come, too.
  void excuse(Excuse why);
  bool is_excused() const;
  bool has_seeded_excuse() const { return has_seeded_excuse_; }
  // The worst few, worst first.
  const std::vector<FailedSample>& failed_samples() const { return failures_; }

 private:
  CheckKind kind_;
  MatchRule rule_;
  BoxAccumulator boxes_;
  bool has_seeded_excuse_ = false;
  size_t samples_ = 0;
  size_t worst_index_ = 0;
  double worst_ratio_ = 0;
  std::optional<double> resolution_;
  Pairing pairing_;
  Tensors first_inputs_;
  // These two have one entry for each of `pairing_.pairs`.
  std::vector<OutputAccumulator> outputs_;
  std::vector<ScoreChannels> scores_;
  std::vector<FailedSample> failures_;
};

}  // namespace twinrun
