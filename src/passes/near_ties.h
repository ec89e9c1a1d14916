// Judges classes by the scores behind them. Below fp32 a sound model picks another class where two scores nearly tie.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/samples.h"
#include "layers/tracer.h"
#include "verdict/judge.h"

namespace twinrun {

class NearTies {
 public:
  // The reference must take substitutes. It is loaded again only if some indices differ.
  NearTies(TraceSource reference, const Settings& settings) : source_(std::move(reference)), settings_(settings) {}

  std::shared_ptr<NearTies> anew() const { return std::make_shared<NearTies>(source_, settings_); }

  // The test side's outputs. Indices that differ from the reference's only at such ties are replaced by those.
  Tensors settled(const Sample& sample, const Tensors& expected, Tensors got, const MatchRule& rule);

  // One for each output where that happened.
  std::vector<std::string> notes() const;

 private:
  bool are_tied(const Sample& sample, const NamedTensor& expected, const Tensor& got, Precision precision);

  struct Count {
    size_t tied = 0;
    size_t all = 0;
  };

  TraceSource source_;
  const Settings& settings_;
  std::optional<Tracer> tracer_;
  std::map<std::string, Count> counts_;
};

}  // namespace twinrun
