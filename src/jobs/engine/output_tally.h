// One output's figures over all samples, in constant memory.
#pragma once

#include "jobs/engine/judge.h"
#include "jobs/engine/pairing.h"

namespace twinrun {

class OutputTally {
 public:
  explicit OutputTally(const Pair& pair);

  // `new_inputs`: the sample's inputs are known to differ from the first sample's.
  void add(const std::string& sample, bool new_inputs, const Tensor& reference, const Tensor& test,
           const Judgement& judgement);
  bool has_failed() const { return result_.failed_samples > 0; }
  OutputResult finish(const Rule& rule) const;
  // What a reader should know although it does not decide the verdict.
  std::vector<std::string> notes() const;

 private:
  void add_information(bool new_inputs, const Tensor& reference, const Statistics& found);

  OutputResult result_;
  Statistics total_;
  double worst_ratio_ = -1;
  std::string worst_problem_;
  DType test_dtype_ = DType::float32;
  Tensor first_;
  bool varies_within_a_sample_ = false;
  bool varies_between_samples_ = false;
  bool saw_new_inputs_ = false;
};

}  // namespace twinrun
