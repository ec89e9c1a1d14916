// Repairs the faults of a test model in turn, and proves the result. docs/fix.md gives the method.
#pragma once

#include "repair/examination.h"
#include "repair/new_samples.h"
#include "runtime/process.h"
#include "twinrun/fix.h"

namespace twinrun::repair {

class RepairSearch {
 public:
  // `found` is the examination of the test model, which must outlive the search.
  RepairSearch(const Examination& found, CompareOptions options, fs::path output);

  // For a model that matches on the given samples: examines it on those of a proof too. Null if there are none.
  std::unique_ptr<Examination> examine_unchanged();
  // The search then starts from that examination, which must outlive it.
  void start_from(const Examination& examination);

  // The model must mismatch. Writes the output if it is proved, and returns whether it was.
  bool run();

  const std::vector<Repair>& repairs() const { return repairs_; }
  // Of the model with those repairs.
  const Examination& examination() const { return latest_ ? *latest_ : *first_; }
  const NewSamples& proof_samples() const { return proof_samples_; }
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  struct Attempt {
    const Fault* fault;
    const Candidate* candidate;
    graph::Model model;
    Repair repair;
  };

  std::optional<Attempt> attempt(const Fault& fault, const Candidate& candidate) const;
  bool search();
  bool repair_together();
  bool repair_one();
  bool keep_if_cured(const graph::Model& model, const std::vector<Attempt>& attempts);
  bool start_again();
  bool add_new_samples();
  bool prove();
  std::vector<std::string> inputs_in_doubt() const;

  const Examination& found_;
  const Examination* first_ = &found_;
  CompareOptions options_;
  fs::path output_;
  bool is_own_reference_;
  graph::Model model_;
  Samples samples_;
  std::vector<Sample> resized_;
  std::unique_ptr<Scratch> folder_;  // It holds the file that `latest_` examined.
  std::unique_ptr<Examination> latest_;
  std::vector<Repair> repairs_;
  std::set<std::string> hopeless_;  // The faults on which every candidate has failed.
  Deadline start_ = deadline_in(0);
  size_t trials_ = 0;
  bool has_started_again_ = false;
  size_t proofs_ = 0;
  size_t rounds_ = 0;  // Of new samples.
  NewSamples proof_samples_;
  std::vector<std::string> notes_;
};

}  // namespace twinrun::repair
