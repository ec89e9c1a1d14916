// What the jobs return. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/error.h"
#include "twinrun/figure.h"
#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun {

// The order matters: several verdicts combine to the one that comes last here.
enum class Verdict { match, inconclusive, error, mismatch };

std::string_view to_string(Verdict verdict);

struct FileHash {
  std::string path;
  std::string sha256;
};

struct Provenance {
  std::string version;
  std::string created;  // UTC, ISO 8601.
  std::string system;
  std::string cpu;
  std::vector<std::string> command;
  uint64_t seed = 0;
  std::vector<FileHash> files;
  std::map<std::string, std::string> settings;  // The settings that the user asked for.
};

// One of several runs that share the work of one.
struct Shard {
  size_t index = 1;  // Counted from 1.
  size_t count = 1;
  std::string fingerprint;  // Set in a result. It is the same in all shards of one run.
};

struct BackendReport {
  std::string name;  // The back end's name= option if it has one, or else its spec.
  std::string backend;
  std::string model;
  std::string version;
  std::string device;
  std::optional<Precision> precision;
  std::map<std::string, std::string> settings;  // The settings that were really in effect.
};

// The element with the largest error, and where it is.
struct Extreme {
  double error = 0;
  std::string sample;
  Shape index;
  double reference = 0;
  double test = 0;
};

// The sizes and positions of the errors in one sample, for the HTML report.
struct ErrorMap {
  uint64_t exact = 0;  // This and the next two fields count elements.
  uint64_t not_finite = 0;
  std::map<int, uint64_t> by_power_of_two;
  std::vector<HeatMap> places;
};

struct OutputResult {
  std::string name;
  std::string test_name;
  std::string paired_by;  // "name", "position" or "map".
  DType dtype = DType::float32;
  Shape shape;
  Verdict verdict = Verdict::match;
  std::string reason;
  std::string bound;  // "measured", "type", "tolerance", "exact", or "none" where none was needed.
  // The error on the worst sample, as a multiple of the rounding noise. Absent if the output was not judged by noise.
  std::optional<double> noise_ratio;
  double noise_limit = 0;
  Extreme max_abs;
  Extreme max_rel;
  double relative_l2 = 0;
  double cosine = 1;  // The lowest over all samples.
  double snr_db = 0;
  double out_of_bounds = 0;  // The fraction of all elements that are out of bounds.
  size_t top1_rows = 0;      // Zero unless the output looks like class scores.
  size_t top1_changes = 0;
  size_t samples = 0;
  size_t failed_samples = 0;
  std::string worst_sample;
  bool informative = false;  // False if the output is constant, saturated or empty on every sample.
  // The errors of the worst sample. Null if the shapes differ or the output has no elements.
  std::shared_ptr<const ErrorMap> errors;
};

struct BoxComparison;

// What a check that has no outputs holds to a limit, such as a layer's error as a multiple of its own rounding.
struct CheckReading {
  std::string name;
  double value = 0;
  double limit = 0;  // Zero if it was judged in another way.
  // What is wrong, as a clause. Empty if nothing is, which may be so above the limit too.
  std::string fault;
};

// One pass over the samples. A comparison matches only if all its checks do.
struct Check {
  // "as_configured", "full_precision", "export", "own_precision", "other_inputs", "classical", "nodes", "other_shapes",
  // "one_pass", "padded_batch", "divergence" or "yardstick".
  std::string name;
  Verdict verdict = Verdict::match;
  std::string reason;
  Precision precision = Precision::fp32;
  std::vector<OutputResult> outputs;
  std::vector<std::string> unpaired_reference;
  std::vector<std::string> unpaired_test;
  std::shared_ptr<const BoxComparison> boxes;  // The result for Criteria::box_outputs, which `outputs` leaves out.
  std::vector<CheckReading> readings;          // Only the HTML report uses these.
};

// A check that the comparison needed, and that gave no answer. Unless it is waived, the verdict is no match.
struct NotRun {
  std::string check;  // As Check::name.
  std::string reason;
  std::string advice;   // What would settle it.
  bool waived = false;  // By `quick`, or by a tolerance.
};

// An explanation of a mismatch, with what proves it and what to do about it.
struct Cause {
  std::string kind;
  std::string evidence;
  std::string advice;
  std::vector<std::string> outputs;
  std::string node;
};

// A regularity in where the errors of an output lie.
struct Pattern {
  std::string kind;  // "borders", "one_channel", "later_rows" or "whole_steps".
  std::string output;
  std::string text;
};

// A call in a PyTorch model.
struct Source {
  std::string call;
  std::string file;
  int line = 0;
};

// A node, or a group of nodes, that locate blames for a mismatch.
struct Culprit {
  std::string kind;  // "node", "fused", "group", "drift", "model_difference" or "call".
  std::vector<std::string> nodes;
  std::vector<std::string> descriptions;
  std::string detail;
  double noise_ratio = 0;                    // The error as a multiple of the noise, at the culprit's own outputs.
  std::optional<double> output_noise_ratio;  // The same at the model's outputs, counting only this culprit's error.
  std::string right_side;  // The side that other runtimes agree with: "reference", "test", "neither" or "unknown".
  std::string third_opinion;
  std::string repro;
  std::optional<Source> source;
  Diagram neighbours;  // Only the HTML report uses this.
};

struct Location {
  std::string answer;  // "none", "found", "drift" or "inconclusive".
  std::string reason;
  size_t probes = 0;
};

struct Layer {
  std::string node;
  std::string description;
  std::string tensor;
  std::string status;  // "ok", "made", "inherited", "no_counterpart" or "no_node".
  std::optional<double> noise_ratio;
  // The layer's own error, measured on the inputs that it really had on the test side.
  std::optional<double> own_noise_ratio;
  double max_abs_error = 0;
  double relative_l2 = 0;
  std::optional<Source> source;  // Set if the layer is a PyTorch call. `nodes` then lists the nodes that it became.
  std::vector<std::string> nodes;
};

// A part of a model that the inputs never exercised, so that the verdict says nothing about it.
struct Unreached {
  std::string node;  // A node's name, or an input's.
  std::string what;
};

// The first place at which the two sides would choose different tokens.
struct OtherToken {
  std::string prompt;
  size_t step = 0;
  int64_t reference = 0;
  int64_t test = 0;
  std::string reference_text;  // Both are empty without a tokenizer.
  std::string test_text;
  double margin = 0;  // By how much the reference prefers its own token to the test side's, in logits.
  bool tie = false;   // Rounding explains the change.
};

// What the two sides write for one prompt, when each picks its own tokens.
struct GeneratedTexts {
  std::string prompt;
  std::string shared;  // Before the first token that differs.
  std::string reference;
  std::string test;
};

struct Perplexities {
  double reference = 0;
  double test = 0;
};

// A comparison over steps, which are counted from 1. The figures on tokens are absent for a model that has none.
struct Sequence {
  size_t steps = 0;
  std::optional<size_t> first_wrong_step;
  std::string first_wrong_prompt;
  std::optional<OtherToken> first_other_token;
  std::optional<double> kl_mean;  // In nats, from the reference's distribution to the test side's.
  std::optional<double> kl_p99;
  std::optional<double> top1_agreement;
  std::optional<Perplexities> perplexity;  // Of the tokens that the reference chose.
  std::vector<double> noise_ratios;        // For each step, the largest over all prompts.
  std::optional<GeneratedTexts> texts;     // For the prompt of `first_other_token`.
};

// What apps says of one part of two programs.
struct AppStage {
  Verdict verdict = Verdict::match;
  std::string reason;
  std::string cost;  // What this stage alone does to the result, if it differs.
};

struct AppStages {
  AppStage preprocessing;
  AppStage network;
  AppStage postprocessing;
  AppStage result;               // Of the programs as they are. Rounding in a stage that matches may make it differ.
  std::string reference_recipe;  // Each side's preprocessing as a configuration for eval, if it was recovered.
  std::string test_recipe;
  std::shared_ptr<const BoxComparison> boxes;  // Of `result`, if that is boxes.
  std::vector<Figure> figures;                 // Only the HTML report uses these.
};

struct Comparison {
  Verdict verdict = Verdict::inconclusive;
  std::string headline;
  std::string scope;  // "optimizer", "runtime", "export", "export_and_runtime", "tensors" or "programs".
  std::string scope_text;
  BackendReport reference;
  BackendReport test;
  bool precision_lowered = false;
  std::vector<Check> checks;
  std::vector<Cause> causes;  // Best first.
  std::vector<Pattern> patterns;
  std::vector<Culprit> culprits;  // Worst first.
  std::optional<Location> location;
  std::vector<Layer> layers;
  std::vector<std::string> notes;
  std::optional<Failure> error;
  // For a match: the smallest fault that would have shown, relative to the size of an output or of a part of one.
  std::optional<double> resolution;
  std::vector<Unreached> unreached;
  std::optional<Sequence> sequence;
  std::vector<NotRun> not_run;
  std::optional<AppStages> stages;
};

struct CompareResult {
  std::string job;
  Verdict verdict = Verdict::inconclusive;
  size_t samples = 0;
  bool seeded_inputs = false;
  std::vector<Comparison> comparisons;
  std::vector<std::string> notes;
  Provenance provenance;
};

struct RunResult {
  std::string recording;
  BackendReport backend;
  size_t samples = 0;
  bool seeded_inputs = false;
  std::vector<Port> outputs;
  std::vector<Precision> noise;  // The precisions at which rounding noise was measured.
  std::vector<std::string> notes;
  Provenance provenance;
};

struct InspectResult {
  std::string model;
  std::string format;
  std::map<std::string, std::string> properties;
  std::optional<Precision> precision;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, size_t> operators;
  Provenance provenance;
};

struct BackendStatus {
  std::string name;
  bool available = false;
  std::string version;
  std::string detail;  // Where it was found, or why it was not and how to get it.
};

struct BackendsResult {
  std::vector<BackendStatus> backends;
  Provenance provenance;
};

}  // namespace twinrun
