// The public headers as they were released. If this file stops compiling, so does somebody's program.
// A release adds its new names here. No line is ever changed or taken out.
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

// It converts to T and to nothing else, so it cannot initialise a field of another type.
template <typename T>
struct Only {
  template <std::same_as<T> Same>
  operator Same() const;
};

template <typename T>
struct Member {
  bool has_type = true;
  size_t offset = 0;
};

// Whether these are the first fields of the struct, in this order. Each check covers a blind spot of the other: the
// initialiser misses a new field among others of its type, and the offsets miss one that fits into padding.
template <typename Struct, typename... Types>
constexpr bool begins_with(Member<Types>... members) {
  size_t end = 0;
  const auto comes_next = [&end]<typename T>(Member<T> member) {
    const size_t start = (end + alignof(T) - 1) / alignof(T) * alignof(T);
    end = start + sizeof(T);
    return member.has_type && member.offset == start;
  };
  return (comes_next(members) && ...) && requires { Struct{Only<Types>{}...}; };
}

template <typename... Values>
constexpr bool count_from_zero(Values... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}

// A value of that type, for calls that are never made.
template <typename T>
const T& some();

#define STRUCT(Type, ...)                      \
  static_assert(                               \
      [] {                                     \
        using Held = twinrun::Type;            \
        return begins_with<Held>(__VA_ARGS__); \
      }(),                                     \
      #Type " no longer begins with its released fields")
#define FIELD(name, ...) \
  Member<__VA_ARGS__> { std::is_same_v<decltype(Held::name), __VA_ARGS__>, offsetof(Held, name) }
#define BASE(Type) Member<Type>()
// A function is held by a call, since it may gain overloads, and parameters that have defaults.
#define GIVES(call, ...) static_assert(std::is_same_v<decltype(call), __VA_ARGS__>)

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// backend.h
STRUCT(BackendSpec, FIELD(name, Text), FIELD(options, List<Option>), FIELD(command, Text));
STRUCT(Capabilities, FIELD(takes_onnx, bool), FIELD(perturbation, Perturbation), FIELD(follows_graph, bool),
       FIELD(full_precision, Maybe<Option>), FIELD(trace_calls, Maybe<Option>), FIELD(takes_functions, bool),
       FIELD(keeps_low_ranks, bool), FIELD(optimizer_levels, List<Option>), FIELD(runs_alone, Maybe<Option>),
       FIELD(profiles, Maybe<Option>), FIELD(runs_concurrently, bool), FIELD(streams_option, Text),
       FIELD(keeps_types, bool));
STRUCT(LoadRequest, FIELD(model, Path), FIELD(overrides, List<Option>), FIELD(input_names, Texts),
       FIELD(output_names, Texts), FIELD(temporary, bool), FIELD(new_process, bool));
STRUCT(SessionInfo, FIELD(version, Text), FIELD(device, Text), FIELD(precision, Maybe<Precision>),
       FIELD(inputs, Maybe<List<Port>>), FIELD(settings, ByName<Text>), FIELD(operators, ByName<size_t>));
STRUCT(TimingRequest, FIELD(most_runs, size_t), FIELD(most_s, double), FIELD(settle_s, double),
       FIELD(in_flight, size_t));
STRUCT(Timing, FIELD(runs_s, List<double>), FIELD(wall_s, double), FIELD(peak_bytes, Maybe<uint64_t>));
STRUCT(LayerTime, FIELD(name, Text), FIELD(kernel, Text), FIELD(seconds, double));

// bench.h
STRUCT(BenchOptions, FIELD(models, List<Path>), FIELD(backends, Texts), FIELD(inputs, InputOptions),
       FIELD(config, Path), FIELD(levels, LevelFiles), FIELD(batches, List<size_t>), FIELD(threads, List<size_t>),
       FIELD(in_flight, size_t), FIELD(iterations, Maybe<size_t>), FIELD(warmup, Maybe<size_t>),
       FIELD(time_limit_s, double), FIELD(profile, bool), FIELD(check, bool), FIELD(precision, Maybe<Precision>),
       FIELD(baseline, Path), FIELD(max_slowdown, Maybe<double>), FIELD(settings, Settings));

// bench_result.h
STRUCT(Estimate, FIELD(value, double), FIELD(low, double), FIELD(high, double));
STRUCT(Latency, FIELD(median, Estimate), FIELD(mean, double), FIELD(p90, Maybe<double>), FIELD(p99, Maybe<double>));
STRUCT(LayerCost, FIELD(node, Text), FIELD(description, Text), FIELD(ms, double));
STRUCT(BenchEntry, FIELD(name, Text), FIELD(backend, BackendReport), FIELD(quantized, bool), FIELD(inputs, Text),
       FIELD(batch, Maybe<size_t>), FIELD(threads, Maybe<size_t>), FIELD(in_flight, size_t), FIELD(load_ms, double),
       FIELD(first_run_ms, double), FIELD(latency_ms, Latency), FIELD(runs_per_s, double), FIELD(samples_per_s, double),
       FIELD(peak_bytes, Maybe<uint64_t>), FIELD(noisy, bool), FIELD(agreement, Maybe<Verdict>),
       FIELD(disagreement, Text), FIELD(speed, Maybe<Estimate>), FIELD(differs, bool), FIELD(samples_ms, List<double>),
       FIELD(layers, List<LayerCost>));
STRUCT(BenchResult, FIELD(verdict, Maybe<Verdict>), FIELD(results, List<BenchEntry>), FIELD(gates, List<Gate>),
       FIELD(failures, List<Failure>), FIELD(notes, Texts), FIELD(provenance, Provenance));

// box_inputs.h
STRUCT(BoxSource, FIELD(path, Path), FIELD(frames, Tensors), FIELD(format, Text), FIELD(columns, Texts),
       FIELD(degrees, bool));
STRUCT(BoxRules, FIELD(iou, double), FIELD(distance, Maybe<double>), FIELD(overlap, Text),
       FIELD(score_threshold, Maybe<double>), FIELD(nms_iou, Maybe<double>), FIELD(max_boxes, Maybe<size_t>),
       FIELD(range, List<double>), FIELD(min_recall, Maybe<double>), FIELD(max_extra, Maybe<size_t>),
       FIELD(tolerances, ByName<double>));
STRUCT(BoxOutputs, FIELD(boxes, Text), FIELD(scores, Text), FIELD(labels, Text), FIELD(count, Text),
       FIELD(format, Text), FIELD(columns, Texts), FIELD(rules, BoxRules));
STRUCT(PillarGrid, FIELD(size, List<double>), FIELD(range, List<double>), FIELD(max_pillars, Maybe<size_t>),
       FIELD(max_points, Maybe<size_t>), FIELD(point_fields, size_t));

// boxes.h
STRUCT(BoxesOptions, FIELD(reference, BoxSource), FIELD(test, BoxSource), FIELD(rules, BoxRules),
       FIELD(precision, Precision), FIELD(points, Path), FIELD(pillars, PillarGrid), FIELD(settings, Settings),
       FIELD(images, Path));

// boxes_result.h
STRUCT(BoxCounts, FIELD(matched, size_t), FIELD(missing, size_t), FIELD(extra, size_t), FIELD(borderline, size_t),
       FIELD(moved, size_t), FIELD(flipped, size_t), FIELD(class_changed, size_t));
STRUCT(FieldError, FIELD(field, Text), FIELD(pairs, size_t), FIELD(mean, double), FIELD(median, double),
       FIELD(p95, double), FIELD(max, double), FIELD(beyond_rounding, size_t), FIELD(biased, bool));
STRUCT(UnmatchedBox, FIELD(status, Text), FIELD(line, size_t), FIELD(label, Text), FIELD(fields, ByName<double>),
       FIELD(reason, Text), FIELD(evidence, Text), FIELD(borderline, bool));
STRUCT(CloudCounts, FIELD(points, size_t), FIELD(pillars, size_t), FIELD(overfull_pillars, size_t));
STRUCT(BoxFrame, FIELD(name, Text), FIELD(only_on, Text), FIELD(counts, BoxCounts), FIELD(fields, List<FieldError>),
       FIELD(unmatched, List<UnmatchedBox>), FIELD(cloud, Maybe<CloudCounts>));
STRUCT(BoxComparison, FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(matching, Text), FIELD(totals, BoxCounts),
       FIELD(fields, List<FieldError>), FIELD(frames, List<BoxFrame>), FIELD(causes, List<Cause>), FIELD(notes, Texts));
STRUCT(BoxesResult, BASE(BoxComparison), FIELD(provenance, Provenance), FIELD(worst_frames, Gallery));

// cache_result.h
STRUCT(CacheItem, FIELD(kind, Text), FIELD(path, Text), FIELD(source, Text), FIELD(sha256, Text),
       FIELD(bytes, uint64_t), FIELD(unused_days, double), FIELD(state, Text));
STRUCT(CacheResult, FIELD(action, Text), FIELD(folder, Text), FIELD(verdict, Maybe<Verdict>),
       FIELD(items, List<CacheItem>), FIELD(failures, List<Failure>), FIELD(provenance, Provenance));

// document.h
STRUCT(Table, FIELD(title, Text), FIELD(columns, Texts), FIELD(rows, List<Texts>), FIELD(details, Texts));
STRUCT(Fact, FIELD(label, Text), FIELD(text, Text));
STRUCT(Section, FIELD(verdict, Maybe<Verdict>), FIELD(title, Text), FIELD(tables, List<Table>),
       FIELD(facts, List<Fact>), FIELD(figures, List<Figure>), FIELD(page_tables, List<Table>));
STRUCT(Case, FIELD(group, Text), FIELD(name, Text), FIELD(verdict, Verdict), FIELD(message, Text), FIELD(skipped, bool),
       FIELD(seconds, double));
STRUCT(Document, FIELD(job, Text), FIELD(verdict, Maybe<Verdict>), FIELD(sections, List<Section>),
       FIELD(cases, List<Case>), FIELD(error, Maybe<Failure>), FIELD(provenance, Provenance), FIELD(fields, Text),
       FIELD(summary, Text));

// error.h
STRUCT(Failure, FIELD(kind, ErrorKind), FIELD(message, Text), FIELD(backend, Text), FIELD(stage, Text),
       FIELD(node, Text), FIELD(log, Text), FIELD(how, Text));

// eval.h
STRUCT(DatasetOptions, FIELD(config, Path), FIELD(model, Path), FIELD(data, Path), FIELD(labels, Path),
       FIELD(overrides, Texts), FIELD(skip_bad, bool), FIELD(definitions, Path), FIELD(source, Path),
       FIELD(entry, Text));
STRUCT(LevelFiles, FIELD(statistics, Path), FIELD(levels, Path), FIELD(symmetric, bool));
STRUCT(EvalOptions, FIELD(dataset, DatasetOptions), FIELD(backends, Texts), FIELD(levels, LevelFiles),
       FIELD(contrast, Contrast), FIELD(reference, Maybe<double>), FIELD(out, Path), FIELD(dump_inputs, Path),
       FIELD(settings, Settings), FIELD(shard, Maybe<Shard>));

// eval_result.h
STRUCT(Flip, FIELD(sample, Text), FIELD(agreement, double), FIELD(label, Maybe<int64_t>), FIELD(first, Maybe<int64_t>),
       FIELD(predicted, Maybe<int64_t>), FIELD(thumbnail, Scene));
STRUCT(McNemar, FIELD(lost, size_t), FIELD(gained, size_t), FIELD(p_value, double));
STRUCT(Confusion, FIELD(label, int64_t), FIELD(predicted, int64_t), FIELD(count, uint64_t));
STRUCT(BackendRun, FIELD(backend, BackendReport), FIELD(flips, List<Flip>), FIELD(mcnemar, Maybe<McNemar>),
       FIELD(confusion, List<Confusion>));
STRUCT(SkippedSample, FIELD(sample, Text), FIELD(reason, Text));
STRUCT(EvalResult, BASE(ScoreResult), FIELD(task, Text), FIELD(has_labels, bool), FIELD(runs, List<BackendRun>),
       FIELD(failures, List<Failure>), FIELD(skipped, List<SkippedSample>), FIELD(resumed, size_t),
       FIELD(seconds, double), FIELD(shard, Maybe<Shard>), FIELD(saved, Text));

// figure.h
STRUCT(Zone, FIELD(name, Text), FIELD(low, double), FIELD(high, double));
STRUCT(Series, FIELD(name, Text), FIELD(style, Text), FIELD(stands_out, bool), FIELD(x, List<double>),
       FIELD(y, List<double>), FIELD(labels, Texts));
STRUCT(Chart, FIELD(x_label, Text), FIELD(y_label, Text), FIELD(log_x, bool), FIELD(log_y, bool),
       FIELD(from_zero, bool), FIELD(zones, List<Zone>), FIELD(series, List<Series>));
STRUCT(Bar, FIELD(label, Text), FIELD(value, double), FIELD(text, Text), FIELD(stands_out, bool),
       FIELD(interval, List<double>));
STRUCT(Bars, FIELD(unit, Text), FIELD(log, bool), FIELD(zones, List<Zone>), FIELD(bars, List<Bar>));
STRUCT(HeatMap, FIELD(x_label, Text), FIELD(y_label, Text), FIELD(unit, Text), FIELD(rows, Texts),
       FIELD(columns, Texts), FIELD(cells, List<double>));
STRUCT(Outline, FIELD(kind, size_t), FIELD(corners, List<double>), FIELD(label, Text));
STRUCT(Scene, FIELD(caption, Text), FIELD(picture, Text), FIELD(size, std::array<double, 2>),
       FIELD(outlines, List<Outline>));
STRUCT(Gallery, FIELD(legend, Texts), FIELD(scenes, List<Scene>));
STRUCT(DiagramNode, FIELD(label, Text), FIELD(stands_out, bool), FIELD(inputs, List<size_t>));
STRUCT(Diagram, FIELD(nodes, List<DiagramNode>));
STRUCT(Figure, FIELD(title, Text), FIELD(caption, Text),
       FIELD(shape, std::variant<Chart, Bars, HeatMap, Gallery, Diagram>));

// inputs.h
STRUCT(PictureOptions, FIELD(height, Maybe<int>), FIELD(width, Maybe<int>), FIELD(scale, Maybe<double>),
       FIELD(mean, List<double>), FIELD(std, List<double>), FIELD(channels, Text), FIELD(layout, Text));
STRUCT(InputPath, FIELD(name, Text), FIELD(path, Path));
STRUCT(InputOptions, FIELD(paths, List<InputPath>), FIELD(samples, List<Tensors>), FIELD(shapes, ByName<Shape>),
       FIELD(dtypes, ByName<DType>), FIELD(fills, ByName<double>), FIELD(seeded_samples, size_t),
       FIELD(pictures, PictureOptions));

// jobs.h
STRUCT(Settings, FIELD(timeout_s, double), FIELD(seed, uint64_t), FIELD(backends, ByName<BackendFactory>),
       FIELD(progress, Progress), FIELD(cache_folder, Path), FIELD(offline, bool), FIELD(memory_bytes, uint64_t));
STRUCT(Tolerance, FIELD(atol, Maybe<double>), FIELD(rtol, Maybe<double>), FIELD(min_cosine, Maybe<double>));
STRUCT(Criteria, FIELD(precision, Maybe<Precision>), FIELD(tolerance, Tolerance),
       FIELD(output_tolerances, ByName<Tolerance>), FIELD(output_map, ByName<Text>), FIELD(ignored_outputs, Texts),
       FIELD(box_outputs, BoxOutputs));
STRUCT(CompareOptions, FIELD(model, Path), FIELD(test_model, Path), FIELD(reference, Text), FIELD(tests, Texts),
       FIELD(inputs, InputOptions), FIELD(criteria, Criteria), FIELD(layers, bool), FIELD(vary_shapes, bool),
       FIELD(settings, Settings));
STRUCT(LocateOptions, FIELD(compare, CompareOptions), FIELD(repro, Path));
STRUCT(RunOptions, FIELD(model, Path), FIELD(backend, Text), FIELD(inputs, InputOptions), FIELD(save, Path),
       FIELD(precisions, List<Precision>), FIELD(noise, bool), FIELD(settings, Settings));
STRUCT(DiffOptions, FIELD(reference, Path), FIELD(test, Path), FIELD(criteria, Criteria), FIELD(shape, Maybe<Shape>),
       FIELD(dtype, Maybe<DType>), FIELD(settings, Settings));

// port.h
STRUCT(Axis, FIELD(size, int64_t), FIELD(name, Text));
STRUCT(Port, FIELD(name, Text), FIELD(dtype, Maybe<DType>), FIELD(axes, Maybe<List<Axis>>),
       FIELD(unsupported_type, Text));

// quantize.h
STRUCT(QuantizeOptions, FIELD(dataset, DatasetOptions), FIELD(output, Path), FIELD(precision, Maybe<Precision>),
       FIELD(backend, Text), FIELD(contrast, Contrast), FIELD(levels, LevelFiles), FIELD(method, Text),
       FIELD(percentile, Maybe<double>), FIELD(weight_bits, Maybe<int>), FIELD(calibration_samples, Maybe<size_t>),
       FIELD(save_statistics, Path), FIELD(save_levels, Path), FIELD(tensorrt_cache, Path), FIELD(settings, Settings));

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
       FIELD(provenance, Provenance));

// result.h
STRUCT(FileHash, FIELD(path, Text), FIELD(sha256, Text));
STRUCT(Provenance, FIELD(version, Text), FIELD(created, Text), FIELD(system, Text), FIELD(cpu, Text),
       FIELD(command, Texts), FIELD(seed, uint64_t), FIELD(files, List<FileHash>), FIELD(settings, ByName<Text>));
STRUCT(Shard, FIELD(index, size_t), FIELD(count, size_t), FIELD(fingerprint, Text));
STRUCT(BackendReport, FIELD(name, Text), FIELD(backend, Text), FIELD(model, Text), FIELD(version, Text),
       FIELD(device, Text), FIELD(precision, Maybe<Precision>), FIELD(settings, ByName<Text>));
STRUCT(Extreme, FIELD(error, double), FIELD(sample, Text), FIELD(index, Shape), FIELD(reference, double),
       FIELD(test, double));
STRUCT(ErrorMap, FIELD(exact, uint64_t), FIELD(not_finite, uint64_t), FIELD(by_power_of_two, std::map<int, uint64_t>),
       FIELD(places, List<HeatMap>));
STRUCT(OutputResult, FIELD(name, Text), FIELD(test_name, Text), FIELD(paired_by, Text), FIELD(dtype, DType),
       FIELD(shape, Shape), FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(bound, Text),
       FIELD(noise_ratio, Maybe<double>), FIELD(noise_limit, double), FIELD(max_abs, Extreme), FIELD(max_rel, Extreme),
       FIELD(relative_l2, double), FIELD(cosine, double), FIELD(snr_db, double), FIELD(out_of_bounds, double),
       FIELD(top1_rows, size_t), FIELD(top1_changes, size_t), FIELD(samples, size_t), FIELD(failed_samples, size_t),
       FIELD(worst_sample, Text), FIELD(informative, bool), FIELD(errors, std::shared_ptr<const ErrorMap>));
STRUCT(Check, FIELD(name, Text), FIELD(verdict, Verdict), FIELD(reason, Text), FIELD(precision, Precision),
       FIELD(outputs, List<OutputResult>), FIELD(unpaired_reference, Texts), FIELD(unpaired_test, Texts),
       FIELD(boxes, std::shared_ptr<const BoxComparison>));
STRUCT(Cause, FIELD(kind, Text), FIELD(evidence, Text), FIELD(advice, Text), FIELD(outputs, Texts), FIELD(node, Text));
STRUCT(Pattern, FIELD(kind, Text), FIELD(output, Text), FIELD(text, Text));
STRUCT(Source, FIELD(call, Text), FIELD(file, Text), FIELD(line, int));
STRUCT(Culprit, FIELD(kind, Text), FIELD(nodes, Texts), FIELD(descriptions, Texts), FIELD(detail, Text),
       FIELD(noise_ratio, double), FIELD(output_noise_ratio, Maybe<double>), FIELD(right_side, Text),
       FIELD(third_opinion, Text), FIELD(repro, Text), FIELD(source, Maybe<Source>), FIELD(neighbours, Diagram));
STRUCT(Location, FIELD(answer, Text), FIELD(reason, Text), FIELD(probes, size_t));
STRUCT(Layer, FIELD(node, Text), FIELD(description, Text), FIELD(tensor, Text), FIELD(status, Text),
       FIELD(noise_ratio, Maybe<double>), FIELD(own_noise_ratio, Maybe<double>), FIELD(max_abs_error, double),
       FIELD(relative_l2, double), FIELD(source, Maybe<Source>), FIELD(nodes, Texts));
STRUCT(Comparison, FIELD(verdict, Verdict), FIELD(headline, Text), FIELD(scope, Text), FIELD(scope_text, Text),
       FIELD(reference, BackendReport), FIELD(test, BackendReport), FIELD(precision_lowered, bool),
       FIELD(checks, List<Check>), FIELD(causes, List<Cause>), FIELD(patterns, List<Pattern>),
       FIELD(culprits, List<Culprit>), FIELD(location, Maybe<Location>), FIELD(layers, List<Layer>),
       FIELD(notes, Texts), FIELD(error, Maybe<Failure>));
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
       FIELD(split, Path), FIELD(loose, bool), FIELD(contrast, Contrast), FIELD(settings, Settings));

// score_result.h
STRUCT(ClassScores, FIELD(id, Text), FIELD(name, Text), FIELD(labels, size_t), FIELD(metrics, Metrics));
STRUCT(Difference, FIELD(metric, Text), FIELD(value, double), FIELD(low, double), FIELD(high, double),
       FIELD(significant, bool));
STRUCT(Scores, FIELD(name, Text), FIELD(metrics, Metrics), FIELD(classes, List<ClassScores>),
       FIELD(differences, List<Difference>), FIELD(curves, ByName<List<double>>));
STRUCT(Gate, FIELD(text, Text), FIELD(holds, bool));
STRUCT(ScoreResult, FIELD(protocol, Text), FIELD(verdict, Maybe<Verdict>), FIELD(samples, size_t),
       FIELD(metric_names, Texts), FIELD(metric, Text), FIELD(results, List<Scores>), FIELD(gates, List<Gate>),
       FIELD(notes, Texts), FIELD(provenance, Provenance));

// suite.h
STRUCT(Selection, FIELD(names, Texts), FIELD(tags, Texts), FIELD(excluded, Texts));
STRUCT(SuiteOptions, FIELD(suite, Path), FIELD(backends, Texts), FIELD(iree_configs, List<Path>),
       FIELD(reference, Text), FIELD(selection, Selection), FIELD(list, bool), FIELD(allow_code, bool),
       FIELD(expectations, Path), FIELD(update_expectations, bool), FIELD(baseline, Path), FIELD(locate, bool),
       FIELD(jobs, size_t), FIELD(out, Path), FIELD(resume, bool), FIELD(shard, Maybe<Shard>),
       FIELD(settings, Settings));
STRUCT(CacheOptions, FIELD(action, Text), FIELD(sources, Texts), FIELD(selection, Selection),
       FIELD(max_bytes, Maybe<uint64_t>), FIELD(max_age_days, Maybe<double>), FIELD(settings, Settings));

// suite_result.h
STRUCT(Ending, FIELD(stage, Text), FIELD(how, Text));
STRUCT(SuiteCase, FIELD(model, Text), FIELD(backend, Text), FIELD(place, size_t), FIELD(outcome, Text),
       FIELD(ending, Ending), FIELD(message, Text), FIELD(log, Text), FIELD(expected, Text), FIELD(version, Text),
       FIELD(tags, Texts), FIELD(culprits, List<Culprit>), FIELD(before, Maybe<Ending>), FIELD(change, Text),
       FIELD(seconds, double));
STRUCT(SuiteTotals, FIELD(passed, size_t), FIELD(failed, size_t), FIELD(xfailed, size_t), FIELD(xpassed, size_t),
       FIELD(skipped, size_t), FIELD(twinrun_unsupported, size_t));
STRUCT(SuiteResult, FIELD(suite, Text), FIELD(verdict, Maybe<Verdict>), FIELD(backends, Texts),
       FIELD(cases, List<SuiteCase>), FIELD(gone, Texts), FIELD(shard, Maybe<Shard>), FIELD(resumed, size_t),
       FIELD(seconds, double), FIELD(notes, Texts), FIELD(provenance, Provenance));

// tensor.h
STRUCT(NamedTensor, FIELD(name, Text), FIELD(tensor, Tensor));

#pragma GCC diagnostic pop

static_assert(count_from_zero(DType::float64, DType::float32, DType::float16, DType::bfloat16, DType::int8,
                              DType::int16, DType::int32, DType::int64, DType::uint8, DType::uint16, DType::uint32,
                              DType::uint64, DType::boolean));
static_assert(count_from_zero(Precision::fp64, Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16,
                              Precision::int8));
static_assert(count_from_zero(Verdict::match, Verdict::inconclusive, Verdict::error, Verdict::mismatch));
static_assert(count_from_zero(Perturbation::none, Perturbation::graph_operator, Perturbation::own_hooks));
static_assert(count_from_zero(ErrorKind::input, ErrorKind::runtime));

static_assert(std::is_same_v<Shape, List<int64_t>>);
static_assert(std::is_same_v<Tensors, List<NamedTensor>>);
static_assert(std::is_same_v<Option, std::pair<Text, Text>>);
static_assert(std::is_same_v<Metrics, ByName<double>>);
static_assert(std::is_same_v<Progress, std::function<void(std::string_view, size_t, size_t)>>);
static_assert(std::is_same_v<BackendFactory, std::function<std::shared_ptr<Backend>(const BackendSpec&)>>);

// The jobs.
GIVES(compare(some<CompareOptions>()), CompareResult);
GIVES(locate(some<LocateOptions>()), CompareResult);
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
GIVES(describe(some<Text>(), some<Failure>()), Document);
GIVES(exit_status(some<Document>()), int);
GIVES(to_text(some<Document>()), Text);
GIVES(to_text(some<Document>(), true), Text);
GIVES(to_json(some<Document>()), Text);
GIVES(to_junit(some<Document>()), Text);
GIVES(to_html(some<Document>()), Text);
GIVES(to_markdown(some<Document>()), Text);
GIVES(totals_of(some<List<SuiteCase>>()), SuiteTotals);
GIVES(some<Estimate>().margin(), double);
GIVES(some<BoxCounts>().severity(), std::array<size_t, 3>);
GIVES(some<Ending>() == some<Ending>(), bool);
GIVES(schema_version, const int);

// Names and types.
GIVES(to_string(some<Verdict>()), std::string_view);
GIVES(to_string(some<DType>()), std::string_view);
GIVES(to_string(some<Precision>()), std::string_view);
GIVES(parse_dtype(some<std::string_view>()), Maybe<DType>);
GIVES(parse_precision(some<std::string_view>()), Maybe<Precision>);
GIVES(parse_backend(some<std::string_view>()), BackendSpec);
GIVES(some<BackendSpec>().option(some<std::string_view>()), Maybe<Text>);
GIVES(item_size(some<DType>()), size_t);
GIVES(is_float(some<DType>()), bool);
GIVES(type_text(some<Port>()), Text);

// Tensors.
static_assert(std::semiregular<Tensor>);
GIVES(Tensor::empty(some<DType>(), some<Shape>()), Tensor);
GIVES(Tensor::copy_of(some<DType>(), some<Shape>(), some<const void*>()), Tensor);
GIVES(Tensor::copy_of(some<DType>(), some<Shape>(), some<const void*>(), some<std::span<const int64_t>>()), Tensor);
GIVES(Tensor::view_of(some<DType>(), some<Shape>(), some<const void*>(), some<std::shared_ptr<const void>>()), Tensor);
GIVES(some<Tensor>().dtype(), DType);
GIVES(some<Tensor>().shape(), const Shape&);
GIVES(some<Tensor>().size(), size_t);
GIVES(some<Tensor>().nbytes(), size_t);
GIVES(some<Tensor>().data(), const std::byte*);
GIVES(some<Tensor>().values<float>(), std::span<const float>);
GIVES(some<Tensor>().reshape(some<Shape>()), Tensor);
GIVES(Tensor().mutable_data(), std::byte*);
GIVES(Tensor().mutable_values<float>(), std::span<float>);
GIVES(find(some<Tensors>(), some<std::string_view>()), const Tensor*);
GIVES(element_count(some<Shape>()), size_t);

static_assert(std::derived_from<Error, std::runtime_error>);
GIVES(Error(some<Failure>()).failure(), const Failure&);

// Users derive from the two interfaces, so a virtual method can gain nothing, and no new one can be pure.
struct LeastSession : Session {
  const SessionInfo& info() const override;
  Tensors run(const Tensors&) override;
};

struct FullSession : LeastSession {
  List<Tensors> run_all(const List<Tensors>&) override;
  std::function<void()> bind(const Tensors&) override;
  Timing time(const Tensors&, const TimingRequest&) override;
  List<LayerTime> profile(const Tensors&, size_t) override;
};

struct LeastBackend : Backend {
  Capabilities capabilities() const override;
  std::unique_ptr<Session> load(const LoadRequest&) override;
};

static_assert(!std::is_abstract_v<LeastSession> && std::has_virtual_destructor_v<Session>);
static_assert(!std::is_abstract_v<LeastBackend> && std::has_virtual_destructor_v<Backend>);

#undef STRUCT
#undef FIELD
#undef BASE
#undef GIVES

TEST(ReleasedApi, OptionsKeepTheirDefaults) {
  EXPECT_TRUE(!Capabilities().takes_onnx && Capabilities().perturbation == Perturbation::none &&
              !Capabilities().follows_graph && Capabilities().takes_functions && Capabilities().keeps_low_ranks &&
              !Capabilities().runs_concurrently && Capabilities().keeps_types);
  EXPECT_TRUE(!LoadRequest().temporary && !LoadRequest().new_process);
  EXPECT_TRUE(TimingRequest().most_runs == 1 && TimingRequest().most_s == 1e9 && TimingRequest().settle_s == 0 &&
              TimingRequest().in_flight == 1);
  EXPECT_TRUE(BenchOptions().in_flight == 1 && BenchOptions().time_limit_s == 10 && !BenchOptions().profile &&
              BenchOptions().check);
  EXPECT_TRUE(!BoxSource().degrees);
  EXPECT_TRUE(BoxRules().iou == 0.5);
  EXPECT_TRUE(PillarGrid().point_fields == 4);
  EXPECT_TRUE(BoxesOptions().precision == Precision::fp32);
  EXPECT_TRUE(!DatasetOptions().skip_bad);
  EXPECT_TRUE(!LevelFiles().symmetric);
  EXPECT_TRUE(InputOptions().seeded_samples == 4);
  EXPECT_TRUE(Settings().timeout_s == 600 && Settings().seed == 0 && !Settings().offline &&
              Settings().memory_bytes == 0);
  EXPECT_TRUE(!CompareOptions().layers && !CompareOptions().vary_shapes);
  EXPECT_TRUE(RunOptions().noise);
  EXPECT_TRUE(Axis().size == -1);
  EXPECT_TRUE(Shard().index == 1 && Shard().count == 1);
  EXPECT_TRUE(Contrast().bootstrap == 1000);
  EXPECT_TRUE(ScoreOptions().iou_type == "bbox" && !ScoreOptions().loose);
  EXPECT_TRUE(!SuiteOptions().list && !SuiteOptions().allow_code && !SuiteOptions().update_expectations &&
              !SuiteOptions().locate && SuiteOptions().jobs == 0 && !SuiteOptions().resume);
  EXPECT_TRUE(Failure().kind == ErrorKind::input);
}

}  // namespace twinrun::released_api
