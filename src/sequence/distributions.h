// The logits of one position, read as a probability distribution over tokens.
#pragma once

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

// Of an output [batch, length, ...], the values of one row at one position, as [1, ...] and with bytes of their own.
Tensor at_position(const Tensor& output, size_t row, size_t position);

}  // namespace twinrun
