// Gathers the judgements of one output over all samples, in constant memory, and gives that output's verdict.
#pragma once

#include "verdict/judge.h"
#include "verdict/pairing.h"

namespace twinrun {

// Why an error that is beyond the noise, and has a size, need not be a fault.
enum class Excuse {
  sound_layers,   // Each layer is within its rounding, and they explain the error. It matches unless it is ruinous.
  seeded_inputs,  // They may lie outside the ranges that the model was calibrated for. It shows nothing then.
};

class OutputAccumulator {
 public:
  OutputAccumulator(const Pair& pair, const MatchRule& rule);

  // `new_inputs` says that this sample's inputs are known to differ from the first sample's.
  void add(const std::string& sample, bool new_inputs, const Tensor& reference, const Tensor& test,
           const Judgement& judgement);
  // Counts the error at the positions that `mask` pads, which is that of the whole output less that of the rest.
  void add_padded(const std::string& mask, const Statistics& whole, const Statistics& kept);
  // For a check that knows what the output means: why the error makes it useless although the whole tensor looks fine.
  void set_damage(std::optional<std::string> damage) { damage_ = std::move(damage); }

  // Whether the output differs, and the noise is too large to tell if that is a fault.
  bool is_doubtful() const;
  bool has_failed() const { return result_.failed_samples > 0; }
  // Whether every sample passed, and the error is still so large that the output is useless.
  bool is_ruined() const { return !has_failed() && precision_ > Precision::fp32 && ruinous_error(); }
  // Whether a large error would be no match even where rounding explains it.
  bool can_be_ruined() const { return bound_ != Bound::tolerance && !is_negligible() && !judges_logits_; }
  // Says whether the nodes were found sound, which alone allows an error to be laid on rounding.
  void set_nodes_verdict(std::optional<Verdict> verdict) { nodes_verdict_ = verdict; }
  void excuse(Excuse why);
  bool is_excused() const { return excuse_.has_value(); }
  Bound bound() const { return bound_; }
  OutputResult finish() const;
  // What a reader should know, although it does not decide the verdict.
  std::vector<std::string> notes() const;

 private:
  void track_variation(bool new_inputs, const Tensor& reference, const Statistics& found);
  bool is_negligible() const { return total_.reference_min >= 0 && total_.reference_max < policy::negligible_score; }
  // Describes the error if it is so large that the output is useless, even where rounding explains it.
  std::optional<std::string> ruinous_error() const;

  Precision precision_;
  double limit_;
  bool judges_logits_;
  OutputResult result_;
  Bound bound_ = Bound::none;
  std::optional<std::string> damage_;
  std::optional<Verdict> nodes_verdict_;
  bool doubtful_ = false;
  std::optional<Excuse> excuse_;
  double worst_relative_error_ = 0;
  Statistics total_;
  Statistics padded_;
  std::string mask_;
  double worst_ratio_ = -1;
  std::string worst_problem_;
  DType test_dtype_ = DType::float32;
  std::pair<Shape, size_t> first_;  // The shape and the hash of the reference's output on the first sample.
  std::array<Tensor, 2> worst_;     // The outputs of both sides on the worst sample.
  mutable std::shared_ptr<const ErrorMap> errors_;  // The map of `worst_`, made when it is first asked for.
  bool varies_within_a_sample_ = false;
  bool varies_between_samples_ = false;
  bool saw_new_inputs_ = false;
};

}  // namespace twinrun
