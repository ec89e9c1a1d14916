// Holds each pair of tensors that the aligner has made against the noise of its own layer.
#pragma once

#include "layers/alignment.h"

namespace twinrun {

class LayerJudge {
 public:
  // It writes its figures into the layers of `result`, which may come and go between two calls.
  LayerJudge(const TracePair& task, const Rerun& rerun, AlignedTraces& result)
      : task_(task), test_(task.test), rerun_(rerun), result_(result) {}

  // The test side's tensors, under the reference's names.
  Tensors substitutes() const;
  // Runs the reference on them, and judges every layer.
  void measure();
  // Adds the noise of the layers that pass without it.
  void measure_all_noise();
  void measure_fully();
  void judge(LayerPair& layer, const Trace& reference) const;

 private:
  std::vector<LayerPair>& layers() { return result_.layers; }
  Tensors dithered(Tensors tensors, uint64_t seed) const;
  void add_run(Movements& movements, const Tensors& given, const std::optional<Rounding>& rounding,
               const std::vector<std::string>& names) const;
  void measure_noise(const std::function<bool(const LayerPair&)>& matters);
  void allow_for_real_steps(const Tensors& given, Precision weights);
  void allow_for_earlier_copies(const Tensors& given);

  const TracePair& task_;
  const Trace& test_;
  const Rerun& rerun_;
  AlignedTraces& result_;
  LayerNoise noise_{.precision = noise_precision(task_), .same_model = task_.same_model};
  // For each of the reference's tensors, how often its noise was measured since its layer last changed.
  struct Draws {
    std::vector<std::string> starts;
    int count = 0;
  };
  std::map<std::string, Draws> draws_;
  uint64_t next_draw_ = 0;
};

}  // namespace twinrun
