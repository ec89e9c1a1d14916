// Every number that decides a verdict, a cause or a culprit, with what it guards against. docs/verdict.md explains the
// method, docs/locate.md the search for culprits, and docs/boxes.md the rules for boxes. "Noise" is how far rounding
// alone moves a tensor, and a "ratio" is an error divided by its noise.
//
// Before and after changing a number, run benchmarks/planted_faults.py. It counts the faults that are caught and
// located, and the sound conversions that are rejected. It has no boxes: tests/e2e/boxes covers those.
#pragma once

#include <array>
#include <cstddef>

namespace twinrun::policy {

// ---- How large an error matches ----

// The largest ratio that matches. The noise is an estimate from a few random runs, and real kernels also differ in the
// order of their sums, so a sound runtime can be a few times above it. Real faults are far above.
inline constexpr double noise_limit = 10;
// The same where the noise is measured in a quantized model. It then moves every value by up to a whole quantization
// step, which is already more than a sound kernel needs.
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

// ---- Sequences ----

// How many steps a model with state runs, unless the user says otherwise.
inline constexpr size_t default_steps = 32;
// Prompts run together in padded batches of at most this many.
inline constexpr size_t most_prompts_in_batch = 8;
// A streamed model's layers are judged on at least so many tokens, however short memory is.
inline constexpr size_t fewest_traced_tokens = 16;
// At fp32 a model gives the same logits up to this, however many tokens share a pass.
inline constexpr double most_error_by_batching = 3e-5;
// The padding that every prompt gets in a batch whose prompts are equally long, so that it still has some.
inline constexpr size_t least_padding = 3;
// Logits are judged as distributions, so their relative error does not say whether a model is useless. This mean KL
// divergence, in nats, does: the reference's tokens have then lost nearly two thirds of their probability.
inline constexpr double ruinous_kl = 1;
// A server that reads the same tokens twice may move a probability by this much, through its cache and another batch.
inline constexpr double most_served_probability_change = 0.1;

// ---- The figures of an error profile ----

// The median is taken over about this many evenly spaced elements.
inline constexpr size_t median_sample_size = 1024;
// A median of fewer elements than this is no steadier than their sum, and is not used.
inline constexpr size_t fewest_elements_for_median = 16;
// Where many inner tensors are judged, those of at least this size get one band in place of several, for speed.
inline constexpr size_t fewest_elements_for_one_band = 4096;
// In fp16, values and errors up to the smallest normal number have no band of their own beside larger values.
inline constexpr double largest_dead_value_in_fp16 = 0x1p-14;

// ---- The stated bound, for a reference that cannot be perturbed ----

// The roundings that each element is allowed. Kernels sum in fp32 whatever the tensors' type, so the order of the terms
// shows only in fp32 and fp64, and those get more.
inline constexpr double stated_roundings_up_to_fp32 = 16;
inline constexpr double stated_roundings_below_fp32 = 2;
// One rounding in int8: a step of a symmetric range, relative to the largest value. An integer type gets one.
inline constexpr double stated_int8_rounding = 0x1p-7;
// 4-bit weights move a layer's result by about a tenth, which is two of these.
inline constexpr double stated_int4_rounding = 0.05;
// An element that is small because large terms cancelled still has their error. So every element counts as at least
// this multiple of the tensor's median magnitude.
inline constexpr double stated_floor_in_medians = 1.5;

// ---- When agreement within the noise is no match ----

// Noise above this share of the signal would explain any answer, as when rounding changes what TopK selects.
inline constexpr double chaotic_noise_share_at_fp32 = 0.003;
// Below fp32 it is the larger of a share and a number of roundings.
inline constexpr double chaotic_noise_share_below_fp32 = 0.1;
inline constexpr double chaotic_noise_in_roundings = 64;
// Above this relative error an output is useless, even if rounding explains it.
inline constexpr double ruinous_relative_error = 0.3;
// Above this relative error a match gets a note, because a fault of that size would have been hidden.
inline constexpr double notable_relative_error = 0.05;
// An output that passes a tolerance gets a note if its norm is off by more than this factor, which a cosine cannot see.
inline constexpr double notable_scale_factor = 1.5;
// Scores that are all below this lie far down the tail of a sigmoid. Their relative error is large, and no decision
// rests on them.
inline constexpr double negligible_score = 1e-3;
// A value this close to 0 or 1, or to the tensor's lowest or highest value, counts as saturated.
inline constexpr double saturation_margin = 1e-6;

// ---- Detectors that put scores and pixel coordinates into one tensor ----

// A tensor with values above this may hold coordinates, whose quantization step can be larger than every score.
inline constexpr double smallest_coordinate_peak = 16;
// A channel holds scores if it has this many values, all within 0 to 1.
inline constexpr size_t fewest_scores_in_channel = 8;
// The highest of them must reach this.
inline constexpr double lowest_top_score = 0.1;
// Above this relative error in those channels the output is useless.
inline constexpr double ruinous_score_error = 0.5;

// ---- The yardstick ----

// How many times the error of a plain conversion a test side may have, and still be proved sound by that alone. A fault
// that passes then costs about as much as rounding does, at most. benchmarks/yardstick.py shows where sound conversions
// and faults lie.
inline constexpr double yardstick_limit = 1.5;
// Kernels for fp16 may also add in that type, as XNNPACK's do, which the yardstick does not. All others add in 32 bits.
inline constexpr double fp16_yardstick_limit = 2.5;
// A repair is no good if it is still this many times as far off as a plain conversion, and off by a notable share.
inline constexpr double farthest_repair_in_yardsticks = 4;
// Channels whose largest values lie this many times apart, with none between, are judged as parts of their own.
inline constexpr double gap_between_parts = 16;

// ---- The check `nodes` ----

// A limit for floats below fp32, and one for integers.
struct Limits {
  double floats;
  double quantized;
};

// The largest ratio of a layer's error to its own noise that is sound, in L2. Sound float layers are at about 1. The
// noise of a quantized one moves values by up to a whole step, and rounding by half a step, so those are at about 0.5.
// For a layer of one model against that of another.
inline constexpr Limits conversion_limits = {2, 1.2};
// For one model on two runtimes, which needs room for less exact algorithms.
inline constexpr Limits kernel_limits = {5, 1.5};
// The largest error of one element is held against the largest movement too, so that one wrong channel is not diluted.
// A maximum varies more than a norm does, so it is allowed this many times more.
inline constexpr double peak_allowance = 2;
// Rounding errs both ways, so hardly any of its error looks like a wrong scale. That part counts this many times.
inline constexpr double scale_error_weight = 2;
// That, and a sum of magnitudes, means something only in a result of this many values. The sum is taken over a sample.
inline constexpr size_t fewest_values_for_layer_means = 64;
inline constexpr size_t layer_sample_size = 8192;
// Weights that measure fewer of their own steps than this have 4 bits or fewer.
inline constexpr double most_steps_of_4_bits = 4;
// Exporters mask an attention score by adding -10,000 or less. A score below minus this is taken as masked.
inline constexpr double least_masked_score = 1000;
// The noise of a layer is the largest in up to this many perturbed runs.
inline constexpr int most_layer_noise_runs = 6;
// Quantizers also change a layer on purpose, as in bias correction, and some changes cannot reach an output. So a layer
// that is off is a fault only if it alone gives an output this share of its whole error.
inline constexpr double least_fault_share = 0.1;
// Besides, all such layers together must give this share.
inline constexpr double main_fault_share = 0.5;
// That is not asked of a layer whose ratio is this many times its limit.
inline constexpr double gross_error_in_limits = 4;
// Such a kernel must still give this share. Many CPUs saturate a little in int8, which the user cannot mend in the
// runtime, and a smaller share adds under 3% to the whole error. It gets a note.
inline constexpr double gross_kernel_fault_share = 0.25;
// An output that fails is laid on the conversion's rounding only if the runtime adds little to that: its error may be
// this many times that of the test model on a trusted runtime.
inline constexpr double lossy_error_margin = 1.25;
// Measuring what a layer does to the outputs costs a run of the model, so it is done for this many at most.
inline constexpr size_t most_measured_layers = 24;
// Quantizers clip rare large values on purpose. A range is too small if it clips more than this share of the values
// that are not zero.
inline constexpr double most_clipped_share = 0.05;
// The clipping must also cost more than this share of their norm.
inline constexpr double most_clipped_error = 0.1;
// No calibration gives up this share of the norm as well, so such a range need not give most of an output's error.
inline constexpr double gross_clipped_error = 0.25;
// A range that reaches this many times as far as its values has lost three of its bits.
inline constexpr double widest_range = 8;
// Those values are taken from this many samples.
inline constexpr size_t most_samples_for_ranges = 16;
// This many layers that are off in the same way are taken for one mistake of the converter, or of its calibration.
inline constexpr size_t fewest_places_of_one_fault = 3;

// An infinity in fp16 is a fault if it moves an output by more than this, which is several roundings.
inline constexpr double least_overflow_effect = 0.005;
// An underflow loses digits by degrees, so it must move an output by more than any sound fp16 conversion does.
inline constexpr double least_underflow_effect = 0.05;
// That is measured where at least this share of a tensor has underflowed.
inline constexpr double least_underflowed_share = 0.2;
// An overflow does not show in a CPU's outputs, so it is looked for on every sample, up to this many.
inline constexpr size_t most_overflow_samples = 64;
// A layer in which more nodes than this apply weights has too much noise to be judged alone.
inline constexpr size_t most_weighted_nodes = 4;
// A tensor is no counterpart of another beyond this distance, where unrelated tensors have 1.
inline constexpr double farthest_counterpart = 0.5;
// A wrong scale or bias is named only if correcting it leaves no more than rounding, and this many times less than the
// error.
inline constexpr double symptom_fit_factor = 4;
// A channel needs this many values for a fit, or its size, to say anything.
inline constexpr size_t fewest_values_in_channel = 8;
// Factors that differ by less than this are taken as equal when a fault is put in words.
inline constexpr double least_named_gain = 0.02;
// A bias scale may be this far from the product that it stands for, which covers scales that are stored in fp16.
inline constexpr double bias_scale_slack = 0.01;
// A bias beyond this share of int32 leaves too little room for the sum of a few hundred products of 8-bit numbers.
inline constexpr double fullest_int32_bias = 0.995;

// ---- The check `weights` ----

// Weights may be off by this many times their own rounding, as a root mean square. One value is off by 1.73 at most.
inline constexpr double weight_limit = 2;
// Rows whose squared error is within this multiple of their rounding's are not looked at more closely. From 2 on, a
// pattern could hold half of it.
inline constexpr double plainly_rounded_weight_error = 1.9;
// Floats may have been rounded several times, as when a normalisation is folded in that type.
inline constexpr double float_weight_roundings = 2;
// GPTQ and its like move weights further, to cancel the error of others. So an error that has no pattern must be this
// many times the limit.
inline constexpr double patternless_error_in_limits = 2;
// A shift of all weights is taken for a wrong zero point from this share of a step on. Truncation gives a half.
inline constexpr double least_zero_point_shift = 0.4;
// Two sets of weights are the same ones if their rows correlate this well. Unrelated rows of 9 values reach 0.28.
inline constexpr double least_weight_likeness = 0.5;
// Weights that differ are at fault if the reference, given those, leaves this share of the test side's error at most.
// A fault that costs as much as the conversion leaves 0.71.
inline constexpr double most_error_left_by_weights = 0.8;
// If no other layer differs, less is enough. A fault's effect is found in the error, less what ranges clip, and that of
// a sound change is not. So this much of it must be,
inline constexpr double least_found_effect_share = 0.5;
// and what is found must be this share of the error, which chance does not give.
inline constexpr double least_found_error_share = 0.27;
// One layer stands out only among this many.
inline constexpr size_t fewest_layers_for_odd_one = 8;
// That is tried on this many samples, and with this many layers one by one.
inline constexpr size_t most_weight_trial_samples = 4;
inline constexpr size_t most_weight_trials = 8;

// ---- Converted models, whose layouts and layers are not the original's ----

// Where names and shapes leave a choice of layouts or of orders, the likeliest stands unless another brings the outputs
// within this relative error.
inline constexpr double largest_adapted_error = 0.5;
// It must also come this many times closer. A faulty model is far off in every layout, and must not get whichever
// happens to be least so.
inline constexpr double adaptation_margin = 2;
// Where a file declares no shapes, other layouts are tried only if the likeliest is off by more than this.
inline constexpr double largest_unquestioned_error = 0.01;
// Tensors are held against each other on this many of their elements.
inline constexpr size_t trace_sample_size = 1024;
// One with fewer could equal another by chance.
inline constexpr size_t fewest_values_to_align = 4;
// A tensor is a copy of the one before it if it is this many times closer to that than to the reference's.
inline constexpr double copy_margin = 1.5;
// A layer that is off, and costs little on the worst sample, is looked at on this many samples in all.
inline constexpr size_t most_traced_samples = 3;
// Two tensors that differ by a factor alone are this share of their plain distance apart.
inline constexpr double unscaled_distance_weight = 0.1;
// Aligning ends after this many rounds, or this many runs that try a counterpart for a layer that is far off.
inline constexpr int most_trace_rounds = 40;
inline constexpr size_t most_counterpart_trials = 64;
// A trial succeeds if it brings a later tensor this many times closer to one of the reference's.
inline constexpr double counterpart_proof_factor = 4;
// It must also come within this distance, where unrelated tensors are at 1.
inline constexpr double counterpart_proof_distance = 0.2;
// This many pairs that were made behind a fault are made anew, since each costs several runs of the reference.
inline constexpr size_t most_remade_pairs = 8;
// A wrong activation shows in at least this share of the channels.
inline constexpr double least_activation_channel_share = 0.2;
// Exposing a model's tensors can change how it runs. Its layers say nothing of a run whose error is this many times
// that of the exposed run.
inline constexpr double most_unexposed_error = 3;

// ---- The check `other_inputs` ----

// A mask is padded over this fraction of its length.
inline constexpr size_t padded_fraction_divisor = 4;
// An activation that only some channels lack is looked for along axes up to this long.
inline constexpr int64_t most_channels_tried_apart = 1 << 20;
// Seeded values are of size 1, and a Clip is usually at 6. This factor takes even a small layer's results beyond that.
inline constexpr double large_input_factor = 16;

// ---- When a cause is proved ----

// Causes and culprits are looked for on this many of the worst samples.
inline constexpr size_t most_failed_samples = 3;
// A change cures an error if the result matches and the error has shrunk by this factor. Without the factor, an error
// just above the limit would be cured by any change that happens to round differently.
inline constexpr double cure_factor = 8;
// A constant fits any error too well. So a prediction must vary this many times more, in L2, than it misses by.
inline constexpr double least_variation_over_error = 5;
// Fewer values than this cannot show that they vary. They prove a cause only by agreeing to many digits.
inline constexpr size_t fewest_values_that_vary = 3;
// Their error must have been this many times the limit before.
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
// A size that was frozen at export is looked for among these, among the model's own constants, and among all small
// ones.
inline constexpr std::array<int64_t, 26> usual_export_sizes = {
    1, 2, 3, 4, 5, 8, 10, 12, 16, 20, 24, 28, 32, 48, 50, 64, 77, 96, 100, 128, 224, 256, 320, 384, 512, 640};
inline constexpr int64_t every_size_tried_up_to = 64;
inline constexpr int64_t largest_tried_batch = 8;
// That search is made on every mismatch of two models, so it ends after this long.
inline constexpr int size_search_s = 10;
// It makes no larger sample than this.
inline constexpr double most_resized_elements = 2e6;
// It gives up on a fault that this many sizes cure.
inline constexpr size_t most_right_sizes = 4;
// A smaller size is tried on up to this many parts of the sample.
inline constexpr int64_t most_sample_parts = 64;
// A feature lies on a tree's threshold within this many roundings of its column's largest value.
inline constexpr double tree_threshold_in_roundings = 16;
// Each row may have several, and all sides of up to this many are tried.
inline constexpr unsigned most_features_on_thresholds = 4;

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

// ---- Culprits in one model on two runtimes ----

// Winograd convolutions are some tens of times less exact than direct ones. A ratio above this is a fault.
inline constexpr double largest_winograd_ratio = 300;
// Perturbed runs for a tensor that is far off, in a probe and in --layers. Both judge so many tensors that more would
// be slow. A tensor that is near the limit still gets most_noise_runs.
inline constexpr int probe_noise_runs = 2;
inline constexpr int layer_noise_runs = 1;
// Probes use further failed samples only while the inner tensors of all of them fit in this much memory.
inline constexpr size_t most_probe_value_bytes = size_t{1} << 30;
// Each round finds one culprit and takes it out. The search stops after this many, so that it ends on any model.
inline constexpr size_t most_search_rounds = 12;
// A kernel that is wrong in this many nodes is probably wrong everywhere, so all its nodes are then probed at once.
inline constexpr size_t faults_that_implicate_operator = 2;
// More kinds of operator than this are not each wrong by themselves. The runtime is less precise throughout.
inline constexpr size_t most_faulty_operators = 4;
// A larger set that fails only as a whole is not searched node by node. Its error is drift, since no fusion is so
// large.
inline constexpr size_t largest_culprit_group = 48;
// A smaller set may be drift too, if it has more nodes than this.
inline constexpr size_t largest_group_never_drift = 4;
// It is if its ratio is below this multiple of the limit. Small errors that add up fail as soon as they pass the limit,
// while a real fault is usually far above it.
inline constexpr double largest_drift_in_limits = 3;
// Fusion is blamed if exposing a group's inner tensors makes it match, and shrinks its ratio by this factor. Without
// the factor, an error just above the limit would be laid on fusion whenever exposing rounds differently.
inline constexpr double fusion_cure_factor = 3;
// A kernel may approximate by more than rounding without that reaching an output. So a culprit that alone moves the
// outputs by at most this share of the limit is counted, and not blamed.
inline constexpr double harmless_culprit_share = 0.5;
// A reproducer is narrowed to one row or channel only if its ratio stays above this multiple of the limit, so that it
// still fails when its noise is measured anew.
inline constexpr double narrowed_repro_in_limits = 3;
// Third opinions are slow, and an extra. They are asked about this many culprits, since further ones would mostly
// repeat these, and each runtime gets this long for one.
inline constexpr size_t most_third_opinions = 8;
inline constexpr double third_opinion_timeout_s = 30;

// ---- Culprits between two models ----

// Each culprit costs several runs of the test model, so the search stops after this many.
inline constexpr size_t most_model_differences = 16;
// One fault may show in every layer, and this is the most places in all.
inline constexpr size_t most_substitutions = 64;
// The export's tensor for a call's result is chosen among this many of the first that diverge.
inline constexpr size_t most_ranked_export_tensors = 24;
// A counterpart is looked for up to this many nodes past the last tensors that agree, and as many diverging nodes are
// tried. That is enough for a LayerNorm that is written out.
inline constexpr size_t counterpart_search_depth = 12;
// Each candidate for a counterpart costs a run, so a ranking by closeness gives only this many.
inline constexpr size_t most_counterpart_candidates = 3;
// Where a wrong node looks just like the reference's, this many earlier ones that differ are tried. Each costs a run.
inline constexpr size_t most_faint_origins = 8;
// An exporter may fold up to this many following nodes into one, as it does with a normalisation after a Conv.
inline constexpr int most_folded_nodes = 2;
// If more quantization scales than this differ, the models were calibrated separately, and no one scale is the fault.
inline constexpr size_t most_blamed_scales = 2;
// Two rows of weights are the same up to this relative error, which allows for an exporter's arithmetic.
inline constexpr double same_weight_error = 1e-5;
// For weights that differ in type, or are stored in fewer than 32 bits.
inline constexpr double same_converted_weight_error = 1e-2;

// ---- How far rounding can move a box ----
// Saved boxes cannot be perturbed, so each field has a stated bound: the sum of what the network, storing the value and
// printing it can do. Shares are of the box's longest side, or of 1 for a score or an angle.

// The share that the rounding of a whole network may cause.
inline constexpr double box_error_share_at_fp32 = 2e-4;
// For tf32 too.
inline constexpr double box_error_share_at_fp16 = 0.02;
// For bf16 and int8.
inline constexpr double box_error_share_below_fp16 = 0.1;
// Storing a value may cost this many roundings.
inline constexpr double box_storage_roundings = 2;
// It may always cost this much, relative to the value.
inline constexpr double least_box_storage_error = 1e-6;
// Storing costs at most this share. Map coordinates are so large that they cannot have passed through the network's own
// type, and one rounding of them would excuse any error.
inline constexpr double largest_storage_share_at_fp32 = 0.01;
inline constexpr double largest_storage_share_below_fp32 = 0.25;
// Round numbers look like coarse printing, which must not excuse a real difference. So the last digit of a score or an
// angle counts as at most this.
inline constexpr double coarsest_score_or_angle_digit = 0.01;
// For the same reason, the digits of a file with fewer lengths than this are not trusted.
inline constexpr size_t fewest_lengths_to_trust_printing = 40;
// A box there counts as at least this many times the last digit.
inline constexpr double least_box_size_in_digits = 20;
// Bounds and sizes are divisors, so those of a box with no size are raised to this.
inline constexpr double smallest_box_length = 1e-9;
// A figure that equals its limit on paper may miss it in the last bits of a double.
inline constexpr double arithmetic_slack = 1e-9;
inline constexpr double iou_slack = 1e-12;

// ---- Which boxes form a pair ----

// A difference in score takes up to this much off the weight of a pair, which settles ties between boxes in one place.
inline constexpr double score_gap_penalty_percent = 1;
// A box with a side of at most this many fp32 bounds was clipped to a line. It has no usable overlap, even with itself,
// so it is matched by its fields.
inline constexpr double thin_box_in_bounds = 2;
// An output of fixed size repeats one row thousands of times, and weighing every pair of those would be slow. So
// repeats are looked for where both sides of a frame have more boxes than this.
inline constexpr size_t most_boxes_without_repeat_search = 500;
// A row that both repeat this often is paired first.
inline constexpr size_t fewest_repeats_of_a_row = 8;

// ---- When matched boxes differ ----

// Rounding errs both ways, so a field may be biased if it has this many distinct values.
inline constexpr double fewest_values_for_bias = 8;
// Their mean error must be above this many bounds.
inline constexpr double bias_in_bounds = 0.4;
// That mean must be too far from zero to be chance.
inline constexpr double bias_in_standard_errors = 6;
// Errors that are small for a reduced precision still show a fault if nearly all have one sign. That takes this many
// values.
inline constexpr double fewest_values_for_one_sign = 20;
// Their signs must average to more than this, which is 19 in 20.
inline constexpr double one_sign_mean = 0.9;
// A heading that is off by more than this share of pi counts as flipped.
inline constexpr double flipped_heading_share = 0.9;
// If at most this many of the matched boxes have moved, a note says that ties in NMS may have done it.
inline constexpr size_t few_moved_boxes_percent = 5;

// ---- Inferring a detector's settings from its boxes ----

// The lowest score of a few boxes may be that of the very box that was lost. So a threshold on scores or overlaps is
// inferred only if this many values crowd at it.
inline constexpr size_t fewest_values_at_threshold = 8;
// They lie within this of each other.
inline constexpr double widest_crowd_at_threshold = 0.05;
// Other values must lie further than this from the threshold.
inline constexpr double least_range_past_threshold = 0.1;
// People choose round thresholds, so it must be a multiple of one of these steps.
inline constexpr std::array round_threshold_steps = {0.05, 0.01, 0.001};
// A value may fall short of a multiple by this much, as it does after rounding.
inline constexpr double threshold_margin_in_steps = 1e-3;
// The gap between the threshold and the nearest value is at most this share of the crowd's width. A wider gap shows
// that something else stops the values.
inline constexpr double widest_threshold_gap_share = 0.5;
// Overlaps that crowd within this of an IoU of 1 show that there is no NMS, and are not taken for its threshold.
inline constexpr double least_nms_iou_below_one = 0.1;
// Overlaps are measured among this many boxes of a frame. They are enough to show NMS at work, and have few pairs.
inline constexpr size_t most_boxes_for_overlaps = 2000;
// The largest number of boxes in a frame is a cap if it is a multiple of this.
inline constexpr size_t round_box_cap = 50;
// Any other number may be chance, so it must be at least this.
inline constexpr size_t smallest_inferred_box_cap = 5;
// It must also be reached in this many frames.
inline constexpr size_t fewest_frames_at_box_cap = 3;
// Frames often have the same small number of boxes by chance. So an inferred cap below this explains no tie, and
// explains a loss only in a frame that is at least two boxes short.
inline constexpr size_t smallest_trusted_box_cap = 10;

// ---- Why a box is on one side only ----

// Rounding pushes a box over a threshold only as far as the matched boxes are seen to move. This "margin" is a multiple
// of the 95th percentile of their errors, and at most the field's bound.
inline constexpr double box_margin_in_p95 = 3;
// For a score it may reach this, if the bound is smaller.
inline constexpr double largest_score_margin = 0.05;
// Two scores can each move by a margin, so they are distinct only if they are more than this many apart.
inline constexpr double distinct_scores_in_margins = 2;
// Some box is always the outermost. So the other side has a limit there only if this many lost boxes lie beyond all of
// its own.
inline constexpr double fewest_boxes_cut_off = 3;
// The chance of losing them all at the general rate of loss must be below this.
inline constexpr double cut_off_by_chance = 1e-3;
// An overlap sits at the NMS threshold if it is within this many margins of it, relative to the box's shorter side. The
// cap keeps a tiny box from being at the threshold whatever its overlap.
inline constexpr double nms_slack_in_margins = 2;
inline constexpr double largest_nms_slack = 0.05;
// Where the NMS threshold is unknown, an overlap up to this is too slight to be taken for suppression.
inline constexpr double lowest_assumed_nms_iou = 0.3;
// Two unmatched boxes of one class that overlap by more than this are taken for one box that was displaced.
inline constexpr double displaced_box_iou = 0.1;
// Rounding pushes boxes over a threshold both ways. If the missing and the extra borderline boxes differ in number by
// more than this many standard deviations, the threshold itself differs, and they are real losses.
inline constexpr double one_sided_in_deviations = 3.5;
// Rounding also pushes only a few. For each reason, a side may have this many borderline boxes, and one more for every
// so many matched boxes. Scores crowd at their threshold, so that reason is allowed more.
inline constexpr double borderline_boxes_always_allowed = 2;
inline constexpr double matched_per_borderline_score = 4;
inline constexpr double matched_per_other_borderline = 10;

// ---- When a cause of wrong boxes is proved ----

// A systematic fault is in every frame, so about this many boxes show it as well as all do.
inline constexpr size_t box_sample_size = 5000;
// A lag is looked for in this many of the first frames.
inline constexpr size_t most_frames_for_lag = 500;
// Faults can come together, so up to this many are undone one after another.
inline constexpr int most_box_causes = 4;
// To test a correction, boxes are paired if their centres are within this share of the reference's longer side. Their
// overlap would be no guide while another fault remains.
inline constexpr double same_place_share = 0.5;
// A corrected field agrees closely if it is within this many bounds.
inline constexpr double close_agreement_in_bounds = 2;
// It agrees loosely within this share of the box, which allows for the noise of a reduced precision on top of the
// fault.
inline constexpr double loose_agreement_share = 0.03;
// In a crowded frame, a correction is first tried on about this many boxes.
inline constexpr size_t screened_boxes = 100;
// Undoing a cause must make this many of the boxes agree.
inline constexpr size_t corrected_boxes_percent = 70;
// That must be this many times as many as before, or a correction that changes little would be proved by boxes that
// agreed anyway.
inline constexpr size_t corrected_boxes_factor = 2;
// The fewest boxes that must agree, besides those that a correction was fitted to. Close agreement is hardly ever
// chance.
inline constexpr size_t fewest_close_agreements = 1;
// Loose agreement is weaker, and so is that of classes.
inline constexpr size_t fewest_loose_agreements = 3;
// One box may agree with the frame before because its object stood still, so a lag takes this many.
inline constexpr size_t fewest_lagging_boxes = 2;
// Any one pair of boxes fits a scale and an offset exactly, so a fit takes this many.
inline constexpr size_t fewest_pairs_for_rescaling = 2;
// A cap on pillars cannot touch a frame within it. So frames over the cap must differ this many times as often as the
// others.
inline constexpr size_t over_cap_loss_factor = 4;
// Fisher's exact test must put the chance of that at no more than this.
inline constexpr double cap_losses_by_chance = 0.05;

// ---- When the boxes show that the inputs differ ----
// Wrong weights or decoding move every box. If some pairs agree and others have clearly moved, the inputs differ.

// A pair counts as agreeing only if its bounds are at most this share of the box, since a wide bound hides movement.
// The figure is just above the 0.01 that two sides get for printing a score with two decimals.
inline constexpr double widest_agreeing_bound_share = 0.011;
// A pair has clearly moved if one field is off by this many bounds.
inline constexpr double moved_pair_in_bounds = 10;
// Most fields must be off too, and the score, which a fault in decoding one field would leave as they are.
inline constexpr double moved_field_in_bounds = 0.5;
inline constexpr double moved_score_in_bounds = 0.25;
// A few pairs of either kind may be chance. So each kind needs this many pairs, and its percentage of all pairs.
inline constexpr size_t fewest_agreeing_or_moved_pairs = 2;
inline constexpr size_t agreeing_pairs_percent = 5;
inline constexpr size_t moved_pairs_percent = 10;
// This many of the pairs that do not agree must have clearly moved, or else the cause leaves too much unexplained.
inline constexpr size_t moved_of_differing_pairs_percent = 25;

// ---- When NMS or a score threshold is the cause ----

// Together they must explain this many of the boxes that are on one side only.
inline constexpr size_t selected_boxes_percent = 90;
// The lost boxes are the lowest in score, or the highest in overlap. That must be at most this likely by chance.
inline constexpr double selection_by_chance = 0.05;
// A fitted scale of the boxes that is this near to 1 is called none.
inline constexpr double least_named_box_scale = 0.005;

// ---- Pictures as inputs ----

// Two ways to compute one resize differ by one grey level at most. A quarter more allows for the fit of the scale.
inline constexpr double most_rounding_in_levels = 1.25;
// Decoders of JPEG differ by more, but by less than this many levels as a root mean square.
inline constexpr double most_decoder_error_in_levels = 1.5;
// Two pictures show the same thing in the same place if their grey values correlate this well.
inline constexpr double same_picture_correlation = 0.97;
// A framing is worth trying exactly from this correlation on. Aliasing lowers it, and so do channels of other scales.
inline constexpr double least_framing_correlation = 0.7;
// Filters differ at edges. Shrinking two pictures eightfold then leaves at most this share of their difference.
inline constexpr double most_filter_error_when_shrunk = 0.4;
// Recipes are recovered from this many of the inputs on which two programs differ.
inline constexpr size_t most_examined_inputs = 8;

// ---- The stages of a program ----

// Inputs that differ by this share of their largest value are the same, but for the order of fp32 operations.
inline constexpr double same_input_error = 2e-6;
// Features that two libraries compute in fp32, such as a spectrogram, may differ by this share.
inline constexpr double most_feature_error = 1e-4;
// If two networks turn other inputs into outputs within this many limits of the stated bound, one of them does a part
// of the preprocessing itself.
inline constexpr double most_made_up_error_in_limits = 10;
// A network that is further off than this in a program has not computed in fp32 there.
inline constexpr double most_fp32_network_error = 1e-4;
// The engine gets this many of the calls on which the networks differ most.
inline constexpr size_t most_engine_calls = 4;
// In the programs, the networks may be this many times further apart than the engine found them.
inline constexpr double most_error_in_program = 3;
// A result may be off by this share of each number, and by a tenth of that of the largest, besides its printing.
inline constexpr double most_result_error = 1e-4;
// A whole number stands for one that is this near to it, as a share of its size.
inline constexpr double most_whole_printing_share = 0.01;
// Two inputs that lie on one line, and differ by this many grey levels, are scaled otherwise and not rounded.
inline constexpr double least_scale_error_in_levels = 0.5;
// Programs round the padding and the scale in their own ways when they undo a letterbox. This is in input pixels.
inline constexpr double most_undoing_error = 1;
// A later network's inputs change when an earlier one's outputs are replaced, so a chain takes a run for each link.
inline constexpr int most_substitution_runs = 4;

// ---- selftest ----

// Its answers are small whole numbers, which every precision holds exactly. This leaves room for a kernel that works in
// another basis, as Winograd's does.
inline constexpr double selftest_tolerance = 1e-4;

}  // namespace twinrun::policy
