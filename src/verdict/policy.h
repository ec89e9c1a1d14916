// Every number that decides a verdict, a cause or a culprit, with what it guards against. docs/verdict.md explains the
// method. "Noise" is how far rounding alone moves a tensor, and a "ratio" is an error divided by its noise.
#pragma once

#include <cstddef>

namespace twinrun::policy {

// ---- How large an error matches ----

// The largest ratio that matches. The noise is an estimate from a few random runs, and real kernels also differ in the
// order of their sums, so a sound runtime can be a few times above it. Real faults are far above.
inline constexpr double noise_limit = 10;
// The same in a quantized model. Its noise moves every value by up to a whole quantization step, which is already more
// than a sound kernel needs.
inline constexpr double quantized_noise_limit = 4;
// The noise of a tensor is at least this many roundings of the tensor itself, because it has to be stored.
inline constexpr double least_noise_in_roundings = 0.5;
// An output that misses the user's tolerance has no ratio. It is given this multiple of the limit, plus its relative
// error up to the cap, so that it ranks as clearly failed and the worst sample can still be picked.
inline constexpr double missed_tolerance_in_limits = 5;
inline constexpr double largest_ranked_relative_error = 1e6;

// ---- How many perturbed runs measure the noise ----

// The estimate is the largest movement in up to this many runs. It can only grow with each run, so stopping early on a
// match gives the same verdict as making them all.
inline constexpr int most_noise_runs = 10;
// Enough where the verdict no longer depends on it: for an output that has failed already, or to test a cause.
inline constexpr int few_noise_runs = 3;
// A ratio above this multiple of the limit is so far off that more runs would not bring it within.
inline constexpr double hopeless_in_limits = 10;
// A ratio above this share of the limit is measured again, so that one unlucky run does not show a sound output as
// nearly failing.
inline constexpr double near_limit_share = 0.5;

// ---- The figures of an error profile ----

// The median is taken over about this many evenly spaced elements.
inline constexpr size_t median_sample_size = 1024;
// A median of fewer elements than this is no steadier than their sum, and is not used.
inline constexpr size_t fewest_elements_for_median = 16;
// Where many inner tensors are judged, those of at least this size get one band in place of several, for speed.
inline constexpr size_t fewest_elements_for_one_band = 4096;

// ---- The stated bound, for a reference that cannot be perturbed ----

// The roundings that each element is allowed. Kernels sum in fp32 whatever the tensors' type, so the order of the terms
// shows only in fp32 and fp64, and those get more.
inline constexpr double stated_roundings_up_to_fp32 = 16;
inline constexpr double stated_roundings_below_fp32 = 2;
// One rounding in int8: a step of a symmetric range, relative to the largest value.
inline constexpr double stated_int8_rounding = 0x1p-7;
// An element that is small because large terms cancelled still has their error. So every element counts as at least
// this multiple of the tensor's median magnitude.
inline constexpr double stated_floor_in_medians = 1.5;

// ---- When agreement within the noise is no match ----

// Noise above this share of the signal would explain any answer, as when rounding changes what TopK selects. Below fp32
// the share is the larger of the second figure and that many roundings.
inline constexpr double chaotic_noise_share_at_fp32 = 0.003;
inline constexpr double chaotic_noise_share_below_fp32 = 0.1;
inline constexpr double chaotic_noise_in_roundings = 64;
// Above this relative error an output is useless, even if rounding explains it.
inline constexpr double ruinous_relative_error = 0.3;
// Above this relative error a match gets a note, because a fault of that size would have been hidden.
inline constexpr double notable_relative_error = 0.05;
// Scores that are all below this lie far down the tail of a sigmoid. Their relative error is large, and no decision
// rests on them.
inline constexpr double negligible_score = 1e-3;
// A value this close to 0 or 1, or to the tensor's lowest or highest value, counts as saturated.
inline constexpr double saturation_margin = 1e-6;

// ---- Detectors that put scores and pixel coordinates into one tensor ----

// A tensor with values above this may hold coordinates, whose quantization step can be larger than every score.
inline constexpr double smallest_coordinate_peak = 16;
// A channel holds scores if it has this many values, all within 0 to 1, and the highest reaches the second figure.
inline constexpr size_t fewest_scores_in_channel = 8;
inline constexpr double lowest_top_score = 0.1;
// Above this relative error in those channels the output is useless.
inline constexpr double ruinous_score_error = 0.5;

// ---- When a cause is proved ----

// Causes and culprits are looked for on this many of the worst samples.
inline constexpr size_t most_failed_samples = 3;
// A change cures an error if the result matches and the error has shrunk by this factor. Without the factor, an error
// just above the limit would be cured by any change that happens to round differently.
inline constexpr double cure_factor = 8;
// A constant fits any error too well. So a prediction must vary this many times more, in L2, than it misses by.
inline constexpr double least_variation_over_error = 5;
// Fewer values than this cannot show that they vary. They prove a cause only by agreeing to many digits, after an error
// of at least the second figure times the limit.
inline constexpr size_t fewest_values_that_vary = 3;
inline constexpr double few_values_error_in_limits = 100;
// A layer that loses its signal gives the answer for a blank input, and so does an input that is scaled far down. So a
// mistake in the inputs must fit this many times better than a blank input does.
inline constexpr double input_mistake_over_blank = 3;
// A model with dozens of cached inputs has thousands of possible mistakes, so the search among them ends after this.
inline constexpr double input_search_s = 60;
// A kernel's own error in an activation is at most one fp32 rounding of the largest result, and typically this share.
inline constexpr double typical_kernel_error_share = 0.25;
// The noise of a tensor with this many elements is steady after one random draw. Smaller ones get most_noise_runs.
inline constexpr size_t fewest_elements_for_one_draw = 1000;
// Values may leave the range of a sigmoid or a softmax by this much, as they do after quantization.
inline constexpr double activation_range_margin = 0.01;
// Rearranging keeps the sum of squares. If that differs by more than this share, no layout is tried.
inline constexpr double layout_energy_margin = 0.5;
// Two values are tied if they are within this multiple of their noise.
inline constexpr double tie_in_noise = 2;
// Every optimiser changes the rounding. Where the noise was not measured, a relative error below this may be no more
// than that, and is not laid on the optimiser.
inline constexpr double optimizer_rounding_error = 1e-3;
// Differences from run to run explain an error only if they are at least this share of it, in L2.
inline constexpr double least_instability_share = 0.1;

// ---- When the place of an error is a pattern ----

// The chance that errors scattered at random would all fall into that part of the tensor must be below this.
inline constexpr double pattern_by_chance = 1e-3;
// A border is at most this share of the shorter side deep.
inline constexpr double deepest_border_share = 0.25;
// The later rows of a batch are wrong if this share of their elements is.
inline constexpr double wrong_rows_share = 0.5;
// Values lie on a quantization grid if they take this many levels, each within that share of a step of the grid.
inline constexpr size_t fewest_grid_levels = 8;
inline constexpr double grid_margin_in_steps = 0.02;

}  // namespace twinrun::policy
