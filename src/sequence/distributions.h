// The logits of one position, read as a probability distribution over tokens.
#pragma once

#include <span>

#include "twinrun/tensor.h"

namespace twinrun {

// The first of the largest.
int64_t top_token(const Tensor& logits);
// In nats.
double log_probability(const Tensor& logits, int64_t token);
// The sum of p log(p / q), in nats, where p is the reference's distribution. The two must be equally long.
double kl_divergence(const Tensor& reference, const Tensor& test);

// The same number added to every logit changes no probability. This takes that part out of the test side's error.
Tensor without_common_shift(const Tensor& reference, const Tensor& test);

// A server gives the log-probabilities of a few tokens as its logits, and beside them this output with those tokens.
// A token of -1 only fills a place.
inline constexpr const char* listed_tokens = "listed_tokens";
// As [1, tokens]. A token that the logits lack is impossible.
Tensor log_probabilities_of(const Tensor& logits, std::span<const int64_t> tokens);
// Logits with those log-probabilities. What is left goes to the other tokens, in the reference's proportions,
// but none gets more than `highest`.
Tensor completed_by(const Tensor& reference, std::span<const int64_t> tokens, const Tensor& log_probabilities,
                    double highest);

// Of an output [batch, length, ...], the values of one row at one position, as [1, ...] and with bytes of their own.
Tensor at_position(const Tensor& output, size_t row, size_t position);

}  // namespace twinrun
