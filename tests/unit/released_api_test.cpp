// The names of the public headers that the manual of a release has shown. If this file stops compiling, so does
// somebody's program. A release adds its new names here, and none is taken out.
#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <gtest/gtest.h>

#include "twinrun/twinrun.h"

namespace twinrun::released_api {

using Text = std::string;
using Texts = std::vector<std::string>;
using Path = std::filesystem::path;
template <typename T>
using List = std::vector<T>;
template <typename T>
using Maybe = std::optional<T>;
template <typename T>
using ByName = std::map<std::string, T>;

struct Member {
  bool has_type = true;
  size_t offset = 0;
};

// Designated initialisers need the fields in this order. Others may stand between them.
constexpr bool in_order(std::initializer_list<Member> members) {
  return std::ranges::all_of(members, &Member::has_type) && std::ranges::is_sorted(members, {}, &Member::offset);
}

// A value of that type, for calls that are never made.
template <typename T>
const T& some();

#define STRUCT(Type, ...)               \
  static_assert(                        \
      [] {                              \
        using Held = twinrun::Type;     \
        return in_order({__VA_ARGS__}); \
      }(),                              \
      #Type " no longer has its released fields, in their order")
#define FIELD(name, ...) \
  Member { std::is_same_v<decltype(Held::name), __VA_ARGS__>, offsetof(Held, name) }
// A function is held by a call, since it may gain overloads, and parameters that have defaults.
#define GIVES(call, ...) static_assert(std::is_same_v<decltype(call), __VA_ARGS__>)

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"

// backend.h
STRUCT(BackendSpec, FIELD(options, List<Option>));
STRUCT(Capabilities, FIELD(takes_onnx, bool), FIELD(full_precision, Maybe<Option>));
STRUCT(LoadRequest, FIELD(model, Path), FIELD(output_names, Texts));
STRUCT(SessionInfo, FIELD(version, Text), FIELD(inputs, Maybe<List<Port>>), FIELD(settings, ByName<Text>));

// bench.h
STRUCT(BenchOptions, FIELD(models, List<Path>), FIELD(backends, Texts), FIELD(inputs, InputOptions),
       FIELD(config, Path), FIELD(levels, LevelFiles), FIELD(threads, List<size_t>), FIELD(in_flight, size_t),
       FIELD(iterations, Maybe<size_t>), FIELD(warmup, Maybe<size_t>), FIELD(profile, bool), FIELD(check, bool),
       FIELD(precision, Maybe<Precision>), FIELD(baseline, Path), FIELD(max_slowdown, Maybe<double>),
       FIELD(settings, Settings), FIELD(prompts, Path), FIELD(steps, Maybe<size_t>));

// bench_result.h
STRUCT(Estimate, FIELD(value, double), FIELD(low, double), FIELD(high, double));
STRUCT(Latency, FIELD(median, Estimate), FIELD(mean, double), FIELD(p90, Maybe<double>), FIELD(p99, Maybe<double>));
STRUCT(LayerCost, FIELD(node, Text), FIELD(description, Text), FIELD(ms, double));
STRUCT(GenerationSpeed, FIELD(prompts, size_t), FIELD(steps, size_t), FIELD(first_token_ms, Estimate),
       FIELD(tokens_per_s, Estimate));
STRUCT(BenchEntry, FIELD(name, Text), FIELD(backend, BackendReport), FIELD(quantized, bool), FIELD(inputs, Text),
       FIELD(batch, Maybe<size_t>), FIELD(threads, Maybe<size_t>), FIELD(in_flight, size_t), FIELD(load_ms, double),
       FIELD(first_run_ms, double), FIELD(latency_ms, Latency), FIELD(runs_per_s, double), FIELD(samples_per_s, double),
       FIELD(peak_bytes, Maybe<uint64_t>), FIELD(noisy, bool), FIELD(agreement, Maybe<Verdict>),
       FIELD(disagreement, Text), FIELD(speed, Maybe<Estimate>), FIELD(differs, bool), FIELD(samples_ms, List<double>),
       FIELD(layers, List<LayerCost>), FIELD(generation, Maybe<GenerationSpeed>));
STRUCT(BenchResult, FIELD(verdict, Maybe<Verdict>), FIELD(results, List<BenchEntry>), FIELD(gates, List<Gate>),
       FIELD(failures, List<Failure>), FIELD(notes, Texts), FIELD(provenance, Provenance));

// box_inputs.h
STRUCT(BoxSource, FIELD(path, Path), FIELD(frames, Tensors), FIELD(format, Text), FIELD(columns, Texts),
       FIELD(degrees, bool));
STRUCT(BoxRules, FIELD(iou, double), FIELD(distance, Maybe<double>), FIELD(overlap, Text),
       FIELD(score_threshold, Maybe<double>), FIELD(nms_iou, Maybe<double>), FIELD(max_boxes, Maybe<size_t>),
       FIELD(range, List<double>), FIELD(min_recall, Maybe<double>), FIELD(max_extra, Maybe<size_t>));
STRUCT(BoxOutputs, FIELD(boxes, Text), FIELD(scores, Text), FIELD(labels, Text), FIELD(count, Text),
       FIELD(format, Text), FIELD(columns, Texts));
STRUCT(PillarGrid, FIELD(size, List<double>), FIELD(range, List<double>), FIELD(max_pillars, Maybe<size_t>),
       FIELD(max_points, Maybe<size_t>), FIELD(point_fields, size_t));

// boxes.h
STRUCT(BoxesOptions, FIELD(reference, BoxSource), FIELD(test, BoxSource), FIELD(precision, Precision),
       FIELD(points, Path), FIELD(pillars, PillarGrid), FIELD(settings, Settings), FIELD(images, Path),
       FIELD(min_score, Maybe<double>));

// boxes_result.h
STRUCT(BoxCounts, FIELD(matched, size_t), FIELD(missing, size_t), FIELD(extra, size_t), FIELD(borderline, size_t),
       FIELD(moved, size_t), FIELD(flipped, size_t), FIELD(class_changed, size_t));
STRUCT(FieldError, FIELD(field, Text), FIELD(pairs, size_t), FIELD(mean, double), FIELD(median, double),
       FIELD(p95, double), FIELD(max, double), FIELD(beyond_rounding, size_t), FIELD(biased, bool));
STRUCT(UnmatchedBox, FIELD(status, Text), FIELD(line, size_t), FIELD(label, Text), FIELD(fields, ByName<double>),
       FIELD(reason, Text), FIELD(evidence, Text), FIELD(borderline, bool));
STRUCT(CloudCounts, FIELD(points, size_t), FIELD(pillars, size_t), FIELD(overfull_pillars, size_t));
STRUCT(BoxFrame, FIELD(name, Text), FIELD(only_on, Text), FIELD(fields, List<FieldError>),
       FIELD(unmatched, List<UnmatchedBox>), FIELD(cloud, Maybe<CloudCounts>));
STRUCT(BoxComparison, FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(matching, Text), FIELD(totals, BoxCounts),
       FIELD(fields, List<FieldError>), FIELD(frames, List<BoxFrame>), FIELD(causes, List<Cause>), FIELD(notes, Texts));
STRUCT(BoxesResult, FIELD(provenance, Provenance));

// cache_result.h
STRUCT(CacheItem, FIELD(kind, Text), FIELD(path, Text), FIELD(source, Text), FIELD(sha256, Text),
       FIELD(bytes, uint64_t), FIELD(unused_days, double), FIELD(state, Text));
STRUCT(CacheResult, FIELD(action, Text), FIELD(folder, Text), FIELD(verdict, Maybe<Verdict>),
       FIELD(items, List<CacheItem>), FIELD(failures, List<Failure>), FIELD(provenance, Provenance));

// error.h
STRUCT(Failure, FIELD(kind, ErrorKind), FIELD(message, Text), FIELD(backend, Text), FIELD(stage, Text),
       FIELD(node, Text), FIELD(log, Text), FIELD(how, Text));

// eval.h
STRUCT(DatasetOptions, FIELD(config, Path), FIELD(model, Path), FIELD(data, Path), FIELD(labels, Path),
       FIELD(skip_bad, bool), FIELD(definitions, Path), FIELD(source, Path), FIELD(entry, Text));
STRUCT(LevelFiles, FIELD(statistics, Path), FIELD(levels, Path), FIELD(symmetric, bool));
STRUCT(EvalOptions, FIELD(dataset, DatasetOptions), FIELD(backends, Texts), FIELD(levels, LevelFiles),
       FIELD(reference, Maybe<double>), FIELD(out, Path), FIELD(dump_inputs, Path), FIELD(settings, Settings),
       FIELD(shard, Maybe<Shard>));

// eval_result.h
STRUCT(Flip, FIELD(sample, Text), FIELD(agreement, double), FIELD(label, Maybe<int64_t>), FIELD(first, Maybe<int64_t>),
       FIELD(predicted, Maybe<int64_t>), FIELD(text, Text));
STRUCT(McNemar, FIELD(lost, size_t), FIELD(gained, size_t), FIELD(p_value, double));
STRUCT(Confusion, FIELD(label, int64_t), FIELD(predicted, int64_t), FIELD(count, uint64_t));
STRUCT(Transcript, FIELD(sample, Text), FIELD(text, Text));
STRUCT(BackendRun, FIELD(backend, BackendReport), FIELD(flips, List<Flip>), FIELD(mcnemar, Maybe<McNemar>),
       FIELD(confusion, List<Confusion>), FIELD(transcripts, List<Transcript>));
STRUCT(SkippedSample, FIELD(sample, Text), FIELD(reason, Text));
STRUCT(EvalResult, FIELD(task, Text), FIELD(has_labels, bool), FIELD(runs, List<BackendRun>),
       FIELD(failures, List<Failure>), FIELD(skipped, List<SkippedSample>), FIELD(resumed, size_t),
       FIELD(seconds, double), FIELD(shard, Maybe<Shard>));

// fix.h
STRUCT(FixOptions, FIELD(locate, LocateOptions), FIELD(output, Path), FIELD(bench, bool));
STRUCT(Repair, FIELD(kind, Text), FIELD(nodes, Texts), FIELD(detail, Text));
STRUCT(RemainingFault, FIELD(nodes, Texts), FIELD(detail, Text), FIELD(source, Maybe<Source>));
STRUCT(CureSpeed, FIELD(backend, Text), FIELD(cure, Text), FIELD(detail, Text), FIELD(speed, Estimate));
STRUCT(FixResult, FIELD(verdict, Verdict), FIELD(output, Text), FIELD(repairs, List<Repair>),
       FIELD(remaining, List<RemainingFault>), FIELD(settings, Texts), FIELD(speeds, List<CureSpeed>),
       FIELD(new_samples, size_t), FIELD(other_sizes, size_t), FIELD(before, CompareResult),
       FIELD(after, Maybe<CompareResult>), FIELD(notes, Texts), FIELD(provenance, Provenance));

// inputs.h
STRUCT(PictureOptions, FIELD(height, Maybe<int>), FIELD(width, Maybe<int>), FIELD(scale, Maybe<double>),
       FIELD(mean, List<double>), FIELD(std, List<double>), FIELD(channels, Text), FIELD(layout, Text));
STRUCT(InputPath, FIELD(name, Text), FIELD(path, Path));
STRUCT(InputOptions, FIELD(paths, List<InputPath>), FIELD(samples, List<Tensors>), FIELD(shapes, ByName<Shape>));

// jobs.h
STRUCT(Settings, FIELD(timeout_s, double), FIELD(seed, uint64_t), FIELD(backends, ByName<BackendFactory>),
       FIELD(progress, Progress), FIELD(offline, bool), FIELD(allow_code, bool), FIELD(tokenizer, Text));
STRUCT(Tolerance, FIELD(atol, Maybe<double>), FIELD(rtol, Maybe<double>), FIELD(min_cosine, Maybe<double>));
STRUCT(Criteria, FIELD(precision, Maybe<Precision>), FIELD(tolerance, Tolerance));
STRUCT(SequenceOptions, FIELD(prompts, Path), FIELD(steps, Maybe<size_t>), FIELD(max_kl, Maybe<double>),
       FIELD(state, List<StateLink>));
STRUCT(CompareOptions, FIELD(model, Path), FIELD(test_model, Path), FIELD(reference, Text), FIELD(tests, Texts),
       FIELD(inputs, InputOptions), FIELD(layers, bool), FIELD(vary_shapes, bool), FIELD(settings, Settings),
       FIELD(quick, bool), FIELD(sequence, SequenceOptions));
STRUCT(LocateOptions, FIELD(compare, CompareOptions), FIELD(repro, Path));
STRUCT(RunOptions, FIELD(model, Path), FIELD(backend, Text), FIELD(inputs, InputOptions), FIELD(save, Path),
       FIELD(noise, bool), FIELD(settings, Settings));
STRUCT(DiffOptions, FIELD(reference, Path), FIELD(test, Path), FIELD(shape, Maybe<Shape>), FIELD(dtype, Maybe<DType>),
       FIELD(settings, Settings), FIELD(layers, bool));

// port.h
STRUCT(SizeRange, FIELD(min, int64_t), FIELD(opt, int64_t), FIELD(max, int64_t));
STRUCT(Axis, FIELD(size, int64_t), FIELD(name, Text), FIELD(range, Maybe<SizeRange>));
STRUCT(Port, FIELD(name, Text), FIELD(dtype, Maybe<DType>), FIELD(axes, Maybe<List<Axis>>),
       FIELD(unsupported_type, Text));

// quantize.h
STRUCT(QuantizeOptions, FIELD(dataset, DatasetOptions), FIELD(output, Path), FIELD(precision, Maybe<Precision>),
       FIELD(backend, Text), FIELD(levels, LevelFiles), FIELD(method, Text), FIELD(percentile, Maybe<double>),
       FIELD(weight_bits, Maybe<int>), FIELD(calibration_samples, Maybe<size_t>), FIELD(save_statistics, Path),
       FIELD(save_levels, Path), FIELD(tensorrt_cache, Path), FIELD(settings, Settings), FIELD(tensorrt_release, Text));

// quantize_result.h
STRUCT(QuantizeStep, FIELD(reverted, Texts), FIELD(value, double), FIELD(drop, double), FIELD(drop_on_all, double),
       FIELD(latency_ms, double));
STRUCT(LayerLevel, FIELD(node, Text), FIELD(description, Text), FIELD(level, Precision), FIELD(reason, Text),
       FIELD(harm, Maybe<double>));
STRUCT(Outcome, FIELD(samples, size_t), FIELD(before, double), FIELD(after, double), FIELD(drop, Estimate));
STRUCT(QuantizeResult, FIELD(verdict, Maybe<Verdict>), FIELD(output, Text), FIELD(precision, Precision),
       FIELD(backend, BackendReport), FIELD(metric, Text), FIELD(method, Text), FIELD(weight_bits, int),
       FIELD(calibration_samples, size_t), FIELD(steps, List<QuantizeStep>), FIELD(layers, List<LayerLevel>),
       FIELD(all, Outcome), FIELD(held_out, Maybe<Outcome>), FIELD(held_out_was_used, bool),
       FIELD(bytes_before, uint64_t), FIELD(bytes_after, uint64_t), FIELD(latency_ms_before, double),
       FIELD(latency_ms_after, double), FIELD(speed, Maybe<Estimate>), FIELD(gates, List<Gate>), FIELD(notes, Texts),
       FIELD(provenance, Provenance), FIELD(lower_is_better, bool));

// result.h
STRUCT(FileHash, FIELD(path, Text), FIELD(sha256, Text));
STRUCT(Provenance, FIELD(version, Text), FIELD(created, Text), FIELD(system, Text), FIELD(cpu, Text),
       FIELD(command, Texts), FIELD(seed, uint64_t), FIELD(files, List<FileHash>), FIELD(settings, ByName<Text>));
STRUCT(Shard, FIELD(index, size_t), FIELD(count, size_t), FIELD(fingerprint, Text));
STRUCT(BackendReport, FIELD(name, Text), FIELD(backend, Text), FIELD(model, Text), FIELD(version, Text),
       FIELD(device, Text), FIELD(precision, Maybe<Precision>), FIELD(settings, ByName<Text>));
STRUCT(Extreme, FIELD(error, double), FIELD(sample, Text), FIELD(index, Shape), FIELD(reference, double),
       FIELD(test, double));
STRUCT(ErrorMap, FIELD(exact, uint64_t), FIELD(not_finite, uint64_t));
STRUCT(OutputResult, FIELD(name, Text), FIELD(test_name, Text), FIELD(paired_by, Text), FIELD(dtype, DType),
       FIELD(shape, Shape), FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(bound, Text),
       FIELD(noise_ratio, Maybe<double>), FIELD(noise_limit, double), FIELD(max_abs, Extreme), FIELD(max_rel, Extreme),
       FIELD(relative_l2, double), FIELD(cosine, double), FIELD(snr_db, double), FIELD(out_of_bounds, double),
       FIELD(top1_rows, size_t), FIELD(top1_changes, size_t), FIELD(samples, size_t), FIELD(failed_samples, size_t),
       FIELD(worst_sample, Text), FIELD(informative, bool));
STRUCT(Check, FIELD(name, Text), FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(precision, Precision),
       FIELD(outputs, List<OutputResult>), FIELD(unpaired_reference, Texts), FIELD(unpaired_test, Texts),
       FIELD(boxes, std::shared_ptr<const BoxComparison>));
STRUCT(Cause, FIELD(kind, Text), FIELD(evidence, Text), FIELD(advice, Text), FIELD(outputs, Texts), FIELD(node, Text));
STRUCT(Pattern, FIELD(kind, Text), FIELD(output, Text), FIELD(text, Text));
STRUCT(Source, FIELD(call, Text), FIELD(file, Text), FIELD(line, int));
STRUCT(Culprit, FIELD(kind, Text), FIELD(nodes, Texts), FIELD(descriptions, Texts), FIELD(detail, Text),
       FIELD(noise_ratio, double), FIELD(output_noise_ratio, Maybe<double>), FIELD(right_side, Text),
       FIELD(third_opinion, Text), FIELD(repro, Text), FIELD(source, Maybe<Source>));
STRUCT(Location, FIELD(answer, Text), FIELD(reason, Text), FIELD(probes, size_t));
STRUCT(Layer, FIELD(node, Text), FIELD(description, Text), FIELD(tensor, Text), FIELD(status, Text),
       FIELD(noise_ratio, Maybe<double>), FIELD(own_noise_ratio, Maybe<double>), FIELD(max_abs_error, double),
       FIELD(relative_l2, double), FIELD(source, Maybe<Source>), FIELD(nodes, Texts));
STRUCT(Unreached, FIELD(node, Text), FIELD(what, Text));
STRUCT(OtherToken, FIELD(prompt, Text), FIELD(step, size_t), FIELD(reference, int64_t), FIELD(test, int64_t),
       FIELD(reference_text, Text), FIELD(test_text, Text), FIELD(margin, double), FIELD(tie, bool));
STRUCT(Perplexities, FIELD(reference, double), FIELD(test, double));
STRUCT(Sequence, FIELD(steps, size_t), FIELD(first_wrong_step, Maybe<size_t>), FIELD(first_wrong_prompt, Text),
       FIELD(first_other_token, Maybe<OtherToken>), FIELD(kl_mean, Maybe<double>), FIELD(kl_p99, Maybe<double>),
       FIELD(top1_agreement, Maybe<double>), FIELD(perplexity, Maybe<Perplexities>), FIELD(noise_ratios, List<double>));
STRUCT(Comparison, FIELD(verdict, Verdict), FIELD(headline, Text), FIELD(scope, Text), FIELD(scope_text, Text),
       FIELD(reference, BackendReport), FIELD(test, BackendReport), FIELD(precision_lowered, bool),
       FIELD(checks, List<Check>), FIELD(causes, List<Cause>), FIELD(patterns, List<Pattern>),
       FIELD(culprits, List<Culprit>), FIELD(location, Maybe<Location>), FIELD(layers, List<Layer>),
       FIELD(notes, Texts), FIELD(error, Maybe<Failure>), FIELD(resolution, Maybe<double>),
       FIELD(unreached, List<Unreached>), FIELD(sequence, Maybe<Sequence>));
STRUCT(CompareResult, FIELD(job, Text), FIELD(verdict, Verdict), FIELD(samples, size_t), FIELD(seeded_inputs, bool),
       FIELD(comparisons, List<Comparison>), FIELD(notes, Texts), FIELD(provenance, Provenance));
STRUCT(RunResult, FIELD(recording, Text), FIELD(backend, BackendReport), FIELD(samples, size_t),
       FIELD(seeded_inputs, bool), FIELD(outputs, List<Port>), FIELD(noise, List<Precision>), FIELD(notes, Texts),
       FIELD(provenance, Provenance));
STRUCT(InspectResult, FIELD(model, Text), FIELD(format, Text), FIELD(properties, ByName<Text>),
       FIELD(precision, Maybe<Precision>), FIELD(inputs, List<Port>), FIELD(outputs, List<Port>),
       FIELD(operators, ByName<size_t>), FIELD(provenance, Provenance));
STRUCT(BackendStatus, FIELD(name, Text), FIELD(available, bool), FIELD(version, Text), FIELD(detail, Text));
STRUCT(BackendsResult, FIELD(backends, List<BackendStatus>), FIELD(provenance, Provenance));

// score.h
STRUCT(Contrast, FIELD(metric, Text), FIELD(max_drop, Maybe<double>), FIELD(bootstrap, size_t));
STRUCT(ScoreOptions, FIELD(protocol, Text), FIELD(truth, Path), FIELD(predictions, List<Path>), FIELD(iou_type, Text),
       FIELD(split, Path), FIELD(loose, bool), FIELD(settings, Settings));

// score_result.h
STRUCT(ClassScores, FIELD(id, Text), FIELD(name, Text), FIELD(labels, size_t), FIELD(metrics, Metrics));
STRUCT(Difference, FIELD(metric, Text), FIELD(value, double), FIELD(low, double), FIELD(high, double),
       FIELD(significant, bool));
STRUCT(Scores, FIELD(name, Text), FIELD(metrics, Metrics), FIELD(classes, List<ClassScores>),
       FIELD(differences, List<Difference>));
STRUCT(Gate, FIELD(text, Text), FIELD(holds, bool));
STRUCT(ScoreResult, FIELD(protocol, Text), FIELD(verdict, Maybe<Verdict>), FIELD(samples, size_t), FIELD(metric, Text),
       FIELD(results, List<Scores>), FIELD(gates, List<Gate>), FIELD(notes, Texts), FIELD(provenance, Provenance),
       FIELD(lower_is_better, Texts));

// selftest.h
STRUCT(SelftestOptions, FIELD(backends, Texts), FIELD(settings, Settings));
STRUCT(SelftestCase, FIELD(name, Text), FIELD(outcome, Text), FIELD(detail, Text), FIELD(error, Maybe<Failure>),
       FIELD(seconds, double));
STRUCT(BackendSelftest, FIELD(backend, BackendReport), FIELD(verdict, Verdict), FIELD(cases, List<SelftestCase>));
STRUCT(SelftestResult, FIELD(verdict, Verdict), FIELD(results, List<BackendSelftest>), FIELD(notes, Texts),
       FIELD(provenance, Provenance));

// suite.h
STRUCT(Selection, FIELD(tags, Texts));
STRUCT(SuiteOptions, FIELD(suite, Path), FIELD(backends, Texts), FIELD(reference, Text), FIELD(list, bool),
       FIELD(allow_code, bool), FIELD(expectations, Path), FIELD(update_expectations, bool), FIELD(baseline, Path),
       FIELD(locate, bool), FIELD(jobs, size_t), FIELD(out, Path), FIELD(resume, bool), FIELD(shard, Maybe<Shard>),
       FIELD(settings, Settings), FIELD(fix, bool));
STRUCT(CacheOptions, FIELD(action, Text), FIELD(sources, Texts), FIELD(settings, Settings));

// suite_result.h
STRUCT(Ending, FIELD(stage, Text), FIELD(how, Text));
STRUCT(SuiteCase, FIELD(model, Text), FIELD(backend, Text), FIELD(place, size_t), FIELD(outcome, Text),
       FIELD(message, Text), FIELD(log, Text), FIELD(expected, Text), FIELD(version, Text), FIELD(tags, Texts),
       FIELD(culprits, List<Culprit>), FIELD(before, Maybe<Ending>), FIELD(change, Text), FIELD(seconds, double));
STRUCT(SuiteTotals, FIELD(passed, size_t), FIELD(failed, size_t), FIELD(xfailed, size_t), FIELD(xpassed, size_t),
       FIELD(skipped, size_t), FIELD(twinrun_unsupported, size_t));
STRUCT(SuiteResult, FIELD(suite, Text), FIELD(verdict, Maybe<Verdict>), FIELD(backends, Texts),
       FIELD(cases, List<SuiteCase>), FIELD(gone, Texts), FIELD(shard, Maybe<Shard>), FIELD(resumed, size_t),
       FIELD(seconds, double), FIELD(notes, Texts), FIELD(provenance, Provenance));

// tensor.h
STRUCT(NamedTensor, FIELD(name, Text), FIELD(tensor, Tensor));

#pragma GCC diagnostic pop

static_assert(std::derived_from<EvalResult, ScoreResult> && std::derived_from<BoxesResult, BoxComparison>);

GIVES((std::array{DType::float64, DType::float32, DType::float16, DType::bfloat16, DType::int8, DType::int16,
                  DType::int32, DType::int64, DType::uint8, DType::uint16, DType::uint32, DType::uint64,
                  DType::boolean}[0]),
      DType&);
GIVES((std::array{Precision::fp64, Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16, Precision::int8,
                  Precision::int4}[0]),
      Precision&);
GIVES((std::array{Verdict::match, Verdict::inconclusive, Verdict::error, Verdict::mismatch}[0]), Verdict&);
static_assert(ErrorKind::input != ErrorKind::runtime);

static_assert(std::is_same_v<Shape, List<int64_t>>);
static_assert(std::is_same_v<Tensors, List<NamedTensor>>);
static_assert(std::is_same_v<Option, std::pair<Text, Text>>);
static_assert(std::is_same_v<Metrics, ByName<double>>);
static_assert(std::is_same_v<Progress, std::function<void(std::string_view, size_t, size_t)>>);
static_assert(std::is_same_v<BackendFactory, std::function<std::shared_ptr<Backend>(const BackendSpec&)>>);

// The jobs.
GIVES(compare(some<CompareOptions>()), CompareResult);
GIVES(locate(some<LocateOptions>()), CompareResult);
GIVES(fix(some<FixOptions>()), FixResult);
GIVES(selftest(some<SelftestOptions>()), SelftestResult);
GIVES(run(some<RunOptions>()), RunResult);
GIVES(diff(some<DiffOptions>()), CompareResult);
GIVES(inspect(some<Path>()), InspectResult);
GIVES(inspect(some<Path>(), some<Settings>()), InspectResult);
GIVES(backends(), BackendsResult);
GIVES(backends(some<Settings>()), BackendsResult);
GIVES(boxes(some<BoxesOptions>()), BoxesResult);
GIVES(score(some<ScoreOptions>()), ScoreResult);
GIVES(eval(some<EvalOptions>()), EvalResult);
GIVES(bench(some<BenchOptions>()), BenchResult);
GIVES(quantize(some<QuantizeOptions>()), QuantizeResult);
GIVES(suite(some<SuiteOptions>()), SuiteResult);
GIVES(cache(some<CacheOptions>()), CacheResult);
GIVES(report(some<List<Path>>()), Document);

// Results, and their renderers.
GIVES(describe(some<CompareResult>()), Document);
GIVES(describe(some<RunResult>()), Document);
GIVES(describe(some<InspectResult>()), Document);
GIVES(describe(some<BackendsResult>()), Document);
GIVES(describe(some<BoxesResult>()), Document);
GIVES(describe(some<ScoreResult>()), Document);
GIVES(describe(some<EvalResult>()), Document);
GIVES(describe(some<BenchResult>()), Document);
GIVES(describe(some<QuantizeResult>()), Document);
GIVES(describe(some<SuiteResult>()), Document);
GIVES(describe(some<CacheResult>()), Document);
GIVES(describe(some<FixResult>()), Document);
GIVES(describe(some<SelftestResult>()), Document);
GIVES(exit_status(some<Document>()), int);
GIVES(to_text(some<Document>()), Text);
GIVES(to_short_text(some<Document>()), Text);
GIVES(to_json(some<Document>()), Text);
GIVES(to_junit(some<Document>()), Text);
GIVES(to_html(some<Document>()), Text);
GIVES(to_markdown(some<Document>()), Text);

// Names.
GIVES(to_string(some<Verdict>()), std::string_view);
GIVES(some<BackendSpec>().option(some<std::string_view>()), Maybe<Text>);

// Tensors.
static_assert(std::semiregular<Tensor>);
GIVES(Tensor::empty(some<DType>(), some<Shape>()), Tensor);
GIVES(Tensor::copy_of(some<DType>(), some<Shape>(), some<const void*>()), Tensor);
GIVES(Tensor::copy_of(some<DType>(), some<Shape>(), some<const void*>(), some<std::span<const int64_t>>()), Tensor);
GIVES(some<Tensor>().dtype(), DType);
GIVES(some<Tensor>().shape(), const Shape&);
GIVES(some<Tensor>().size(), size_t);
GIVES(some<Tensor>().nbytes(), size_t);
GIVES(some<Tensor>().data(), const std::byte*);
GIVES(some<Tensor>().values<float>(), std::span<const float>);
GIVES(Tensor().mutable_data(), std::byte*);
GIVES(Tensor().mutable_values<float>(), std::span<float>);
GIVES(find(some<Tensors>(), some<std::string_view>()), const Tensor*);

static_assert(std::derived_from<Error, std::runtime_error>);
GIVES(Error(some<Failure>()).failure(), const Failure&);

// Users derive from the two interfaces, so a virtual method can gain nothing, and no new one can be pure.
struct LeastSession : Session {
  const SessionInfo& info() const override;
  Tensors run(const Tensors&) override;
};

struct FullSession : LeastSession {
  std::function<void()> bind(const Tensors&) override;
  Tensors step(const Tensors&, const List<StateLink>&) override;
  void reset() override;
};

struct LeastBackend : Backend {
  Capabilities capabilities() const override;
  std::unique_ptr<Session> load(const LoadRequest&) override;
};

static_assert(!std::is_abstract_v<LeastSession> && std::has_virtual_destructor_v<Session>);
static_assert(!std::is_abstract_v<LeastBackend> && std::has_virtual_destructor_v<Backend>);

#undef STRUCT
#undef FIELD
#undef GIVES

TEST(ReleasedApi, OptionsKeepTheirDefaults) {
  EXPECT_TRUE(!Capabilities().takes_onnx);
  EXPECT_TRUE(BenchOptions().in_flight == 1 && !BenchOptions().profile && BenchOptions().check);
  EXPECT_TRUE(!BoxSource().degrees);
  EXPECT_TRUE(BoxRules().iou == 0.5);
  EXPECT_TRUE(PillarGrid().point_fields == 4);
  EXPECT_TRUE(BoxesOptions().precision == Precision::fp32);
  EXPECT_TRUE(!DatasetOptions().skip_bad);
  EXPECT_TRUE(!LevelFiles().symmetric);
  EXPECT_TRUE(Settings().timeout_s == 600 && Settings().seed == 0 && !Settings().offline && !Settings().allow_code);
  EXPECT_TRUE(!CompareOptions().layers && !CompareOptions().vary_shapes && !CompareOptions().quick);
  EXPECT_TRUE(RunOptions().noise);
  EXPECT_TRUE(Axis().size == -1);
  EXPECT_TRUE(Shard().index == 1 && Shard().count == 1);
  EXPECT_TRUE(Contrast().bootstrap == 1000);
  EXPECT_TRUE(ScoreOptions().iou_type == "bbox" && !ScoreOptions().loose);
  EXPECT_TRUE(!SuiteOptions().list && !SuiteOptions().allow_code && !SuiteOptions().update_expectations &&
              !SuiteOptions().locate && SuiteOptions().jobs == 0 && !SuiteOptions().resume);
  EXPECT_TRUE(Failure().kind == ErrorKind::input);
  EXPECT_TRUE(FixOptions().bench);
  EXPECT_TRUE(!DiffOptions().layers);
}

}  // namespace twinrun::released_api
