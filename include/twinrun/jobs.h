// The jobs that run and compare models. Each takes options, returns a result, and throws Error on bad input. compare
// and locate turn a runtime's failure into an `error` verdict, so that the other back ends still get their results.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/backend.h"
#include "twinrun/box_inputs.h"
#include "twinrun/inputs.h"
#include "twinrun/result.h"

namespace twinrun {

// `total` is zero when it is not known.
using Progress = std::function<void(std::string_view step, size_t done, size_t total)>;

struct Settings {
  double timeout_s = 600;  // For each load and each run.
  uint64_t seed = 0;
  std::map<std::string, BackendFactory> backends;  // Your own back ends, by the name that a spec uses.
  Progress progress;
  std::filesystem::path cache_folder;  // Empty for the default. Every job fetches models as docs/models.md describes.
  bool offline = false;
  // The most that one worker may hold; zero for no limit. The sides of a comparison take turns to stay within it.
  uint64_t memory_bytes = 0;
  bool allow_code = false;  // Whether the code in a pickled model, or beside a transformers model, may run.
  std::string tokenizer;    // A folder or a repository, for a model that has no tokenizer beside it.
};

// Any of these replaces the noise estimate. An element passes when |test - ref| <= atol + rtol * |ref|.
struct Tolerance {
  std::optional<double> atol;
  std::optional<double> rtol;
  std::optional<double> min_cosine;
};

struct Criteria {
  std::optional<Precision> precision;  // The precision whose rounding errors the test side is allowed.
  Tolerance tolerance;
  std::map<std::string, Tolerance> output_tolerances;
  std::map<std::string, std::string> output_map;  // From the reference's name to the test side's.
  std::vector<std::string> ignored_outputs;
  BoxOutputs box_outputs;
};

// How a model with state is run over steps. docs/sequences.md describes it.
struct SequenceOptions {
  std::filesystem::path prompts;  // Lines or a table of texts, a recording or a folder of them. Seeded if empty.
  std::optional<size_t> steps;
  std::optional<double> max_kl;  // The largest mean KL divergence that matches, in nats.
  std::vector<StateLink> state;  // For ports that do not have the usual names.
};

struct CompareOptions {
  std::filesystem::path model;
  std::filesystem::path test_model;  // If empty, both sides run `model`.
  std::string reference;             // A back-end spec. If empty, the model's format decides.
  std::vector<std::string> tests;
  InputOptions inputs;
  Criteria criteria;
  bool layers = false;
  bool vary_shapes = false;
  Settings settings;
  bool quick = false;  // Below fp32, waives the checks "nodes" and "yardstick", and judges by the outputs alone.
  SequenceOptions sequence;
};

CompareResult compare(const CompareOptions& options);

struct LocateOptions {
  CompareOptions compare;
  std::filesystem::path repro;  // The folder for reproducers. If empty, none is written.
};

CompareResult locate(const LocateOptions& options);

struct RunOptions {
  std::filesystem::path model;
  std::string backend;
  InputOptions inputs;
  std::filesystem::path save;
  // Noise is measured at the model's own precision and at these. If the list is empty, fp16 and bf16 are used.
  std::vector<Precision> precisions;
  bool noise = true;
  Settings settings;
};

RunResult run(const RunOptions& options);

struct DiffOptions {
  std::filesystem::path reference;
  std::filesystem::path test;
  Criteria criteria;
  std::optional<Shape> shape;  // The shape of raw files. If absent, the other side's is used.
  std::optional<DType> dtype;
  Settings settings;
  bool layers = false;  // Each side holds the inner tensors of one run, which are aligned by their values.
  bool quick = false;   // As in CompareOptions.
};

CompareResult diff(const DiffOptions& options);

InspectResult inspect(const std::filesystem::path& source, const Settings& settings = {});

BackendsResult backends(const Settings& settings = {});

}  // namespace twinrun
