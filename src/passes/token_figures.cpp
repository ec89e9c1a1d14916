#include "passes/token_figures.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "metrics/bootstrap.h"
#include "sequence/distributions.h"
#include "verdict/policy.h"

namespace twinrun {

void TokenFigures::add(const std::string& prompt, size_t step, const Tensor& reference, const Tensor& test,
                       bool passed) {
  if (reference.shape() != test.shape()) return;
  const int64_t expected = top_token(reference);
  const int64_t got = top_token(test);
  const double divergence = kl_divergence(reference, test);
  divergences_.push_back(std::isnan(divergence) ? INFINITY : divergence);
  log_likelihoods_.reference += log_probability(reference, expected);
  log_likelihoods_.test += log_probability(test, expected);
  agreements_ += expected == got ? 1 : 0;
  // A change that rounding does not explain says more than an earlier one that it does.
  if (expected == got ||
      (first_other_ && std::pair(first_other_->tie, first_other_->step) <= std::pair(passed, step + 1)))
    return;
  first_other_ = {.prompt = prompt,
                  .step = step + 1,
                  .reference = expected,
                  .test = got,
                  .margin = item(reference, static_cast<size_t>(expected)) - item(reference, static_cast<size_t>(got)),
                  .tie = passed};
}

void TokenFigures::report_to(Sequence& sequence) const {
  if (divergences_.empty()) return;
  const auto count = static_cast<double>(divergences_.size());
  std::vector<double> sorted = divergences_;
  std::ranges::sort(sorted);
  sequence.kl_mean = std::reduce(sorted.begin(), sorted.end()) / count;
  sequence.kl_p99 = quantile(sorted, 0.99);
  sequence.top1_agreement = static_cast<double>(agreements_) / count;
  sequence.perplexity = {std::exp(-log_likelihoods_.reference / count), std::exp(-log_likelihoods_.test / count)};
  sequence.first_other_token = first_other_;
}

}  // namespace twinrun
