// Which output of the test side stands for which output of the reference.
#pragma once

#include "twinrun/jobs.h"

namespace twinrun {

enum class PairedBy { map, name, position };

// The name in results.
std::string to_string(PairedBy by);

struct Pair {
  std::string reference;
  std::string test;
  PairedBy by = PairedBy::name;
};

struct Pairing {
  std::vector<Pair> pairs;  // In the reference's order.
  std::vector<std::string> unpaired_reference;
  std::vector<std::string> unpaired_test;
};

// Only some of transformers' encoders have this output, which is not known before they run.
inline constexpr std::string_view pooler_output = "pooler_output";

// Throws if the criteria name an output that is not there, other than that one.
Pairing pair_outputs(const std::vector<std::string>& reference, const std::vector<std::string>& test,
                     const Criteria& criteria);

// The paired outputs of the test side, under the reference's names.
Tensors as_reference_names(const Tensors& test, const Pairing& pairing);

}  // namespace twinrun
