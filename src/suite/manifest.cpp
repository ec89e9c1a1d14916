#include "suite/manifest.h"

#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "formats/yaml.h"
#include "model/format.h"
#include "runtime/spec.h"
#include "store/archive.h"
#include "suite/folder.h"

namespace twinrun {
namespace {

constexpr int manifest_format_version = 1;

std::vector<std::string> texts_of(const Setting& list) {
  std::vector<std::string> texts;
  for (const Setting& item : list.items()) texts.push_back(item.text());
  return texts;
}

// A back end is written either as a spec, or as a map with `use` and one key for each option.
std::string spec_from(const Setting& entry) {
  if (!entry.is_map()) return entry.text();
  std::string spec = entry.at("use").text();
  for (const Setting& option : entry.entries()) {
    if (option.key() == "use") continue;
    for (const std::string& value : texts_of(option)) spec = with_option(spec, {option.key(), value});
  }
  return spec;
}

std::vector<SuiteBackend> backends_from(const Setting& list) {
  std::vector<SuiteBackend> backends;
  for (const Setting& entry : list.is_map() ? list.entries() : list.items())
    backends.push_back({list.is_map() ? entry.key() : "", spec_from(entry)});
  return backends;
}

// The keys that a model's entry takes, and that the top level of a manifest takes as defaults for all models.
std::vector<Setting::Key> shared_keys(SuiteModel& model) {
  const auto take_memory = [&](const Setting& value) {
    model.memory_bytes = parse_bytes(value.text());
    if (!model.memory_bytes) value.fail(fmt::format("is '{}'; it takes a size such as 4G", value.text()));
  };
  const auto take_precision = [&](const Setting& value) {
    const std::vector<std::string> names = {"fp32", "tf32", "fp16", "bf16", "int8", "int4"};
    model.criteria.precision = parse_precision(names[value.choice(names)]);
  };
  return {{"timeout", [&](const Setting& value) { model.timeout_s = value.number(0.001, 1e9); }},
          {"memory", take_memory},
          {"precision", take_precision},
          {"rtol", [&](const Setting& value) { model.criteria.tolerance.rtol = value.number(0, 1e9); }},
          {"atol", [&](const Setting& value) { model.criteria.tolerance.atol = value.number(0, 1e30); }},
          {"samples", [&](const Setting& value) {
             model.inputs.seeded_samples = static_cast<size_t>(value.integer(1, 1'000'000));
           }}};
}

EvalOptions eval_from(const Setting& gate) {
  if (!gate.is_map()) return {.dataset = {.config = gate.path()}};
  EvalOptions eval{.dataset = {.config = gate.at("config").path()}};
  gate.read({{"config"},
             {"metric", [&](const Setting& value) { eval.contrast.metric = value.text(); }},
             {"max_drop", [&](const Setting& value) { eval.contrast.max_drop = value.number(0, 1); }},
             {"reference", [&](const Setting& value) { eval.reference = value.number(0, 1); }}});
  return eval;
}

BenchGate bench_from(const Setting& gate) {
  BenchGate bench;
  BenchOptions& options = bench.options;
  gate.read({{"baseline", [&](const Setting& value) { options.baseline = value.path(); }},
             {"max_slowdown", [&](const Setting& value) { options.max_slowdown = value.number(0, 1e9); }},
             {"min_speedup", [&](const Setting& value) { bench.min_speedup = value.number(1e-9, 1e9); }},
             {"max_ms", [&](const Setting& value) { bench.max_ms = value.number(0, 1e9); }},
             {"iterations", [&](const Setting& value) { options.iterations = static_cast<size_t>(value.integer(1)); }},
             {"time_limit", [&](const Setting& value) { options.time_limit_s = value.number(0.001, 1e9); }}});
  if (options.baseline.empty() && !bench.min_speedup && !bench.max_ms)
    gate.fail("has no gate. Give it baseline, min_speedup or max_ms");
  return bench;
}

void read_model(const Setting& entry, SuiteModel& model) {
  const auto take_shapes = [&](const Setting& shapes) {
    for (const Setting& shape : shapes.entries()) {
      for (const Setting& size : shape.items()) model.inputs.shapes[shape.key()].push_back(size.integer(0));
    }
  };
  const auto take_fills = [&](const Setting& fills) {
    for (const Setting& fill : fills.entries()) model.inputs.fills[fill.key()] = fill.number(-1e300, 1e300);
  };
  std::vector<Setting::Key> keys = shared_keys(model);
  keys.insert(keys.begin(),
              {{"name", [&](const Setting& value) { model.name = value.text(); }},
               {"model", [&](const Setting& value) { model.source = value.path(); }},
               {"sha256"},
               {"original", [&](const Setting& value) { model.original = value.path(); }},
               {"tags", [&](const Setting& value) { model.tags = texts_of(value); }},
               {"backends", [&](const Setting& value) { model.backends = texts_of(value); }},
               {"inputs", [&](const Setting& value) { model.inputs.paths = {{.path = value.path()}}; }},
               {"shape", take_shapes},
               {"fill", take_fills},
               {"ignore_outputs", [&](const Setting& value) { model.criteria.ignored_outputs = texts_of(value); }},
               {"eval", [&](const Setting& value) { model.eval = eval_from(value); }},
               {"bench", [&](const Setting& value) { model.bench = bench_from(value); }}});
  entry.read(keys);
  if (model.eval && model.bench) entry.fail("has an entry with both eval and bench. Make it two, each with a name");
  if (!model.eval || entry.find("sha256") != nullptr) entry.at("model");
  if (const Setting* hash = entry.find("sha256")) model.source += "#sha256=" + hash->text();
}

void add_models(const Setting& entry, SuiteModel model, Manifest& manifest) {
  if (entry.is_map()) {
    read_model(entry, model);
  } else {
    model.source = entry.path();
  }
  for (const std::string& name : model.backends) {
    const auto is_it = [&](const SuiteBackend& each) {
      return each.name == name || (each.name.empty() && each.spec == name);
    };
    if (std::ranges::none_of(manifest.backends, is_it))
      entry.at("backends").fail(fmt::format("has '{}', which is not among the manifest's backends", name));
  }
  if (model.name.empty())
    model.name = case_name_of(model.source.empty() ? model.eval->dataset.config.string() : model.source);
  if (model.source.empty() || !fs::is_directory(model.source)) return manifest.models.push_back(std::move(model));
  for (const auto& [name, source] : cases_in(model.source)) {
    SuiteModel& each = manifest.models.emplace_back(model);
    each.name += name.empty() ? "" : "/" + name;
    each.source = source;
  }
}

Manifest read_manifest_file(const fs::path& path) {
  const Setting file = Setting::load(path);
  if (const Setting* version = file.find("version");
      version != nullptr && version->integer(1) > manifest_format_version)
    version->fail("is that of a later twinrun. Upgrade this one");
  Manifest manifest{.expectations = fs::path(path).replace_extension(".expected.yaml")};
  SuiteModel defaults;
  std::vector<Setting::Key> keys = shared_keys(defaults);
  keys.insert(keys.begin(), {{"version"},
                             {"models"},
                             {"backends", [&](const Setting& value) { manifest.backends = backends_from(value); }},
                             {"reference", [&](const Setting& value) { manifest.reference = spec_from(value); }},
                             {"expectations", [&](const Setting& value) { manifest.expectations = value.path(); }}});
  file.read(keys);
  for (const Setting& entry : file.at("models").items()) add_models(entry, defaults, manifest);
  return manifest;
}

}  // namespace

bool fits_pattern(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

Manifest read_manifest(const fs::path& path) {
  if (is_url(path.native()))
    fail_input("a suite is a manifest or a folder on this machine. List {} in a manifest", without_secrets(path));
  if (has_format(path, FormatKind::onnx) || !store::archive_extension(path).empty())
    fail_input("a suite is a manifest or a folder, and {} is one model. Give its folder, or use twinrun compare",
               path.string());
  Manifest manifest{.expectations = path / "expected.yaml"};
  if (fs::is_directory(path)) {
    for (const auto& [name, source] : cases_in(path))
      manifest.models.push_back({name.empty() ? case_name_of(path) : name, source});
  } else {
    manifest = read_manifest_file(path);
  }
  std::set<std::string> names;
  for (const SuiteModel& model : manifest.models) {
    if (!names.insert(model.name).second)
      fail_input("{} has two models named '{}'. Give each its own name", path.string(), model.name);
  }
  if (names.empty()) fail_input("{} has no model", path.string());
  return manifest;
}

std::vector<SuiteModel> select(const std::vector<SuiteModel>& models, const Selection& selection) {
  std::set<std::string> used;
  const auto any_fits = [&](const std::vector<std::string>& patterns, const std::vector<std::string>& words) {
    bool fits = false;
    for (const std::string& pattern : patterns) {
      if (std::ranges::any_of(words, [&](const std::string& word) { return fits_pattern(pattern, word); }))
        used.insert(pattern), fits = true;
    }
    return fits;
  };
  std::vector<SuiteModel> chosen;
  std::set<std::string> words;
  for (const SuiteModel& model : models) {
    std::vector<std::string> both = model.tags;
    both.push_back(model.name);
    words.insert(both.begin(), both.end());
    const bool is_named = any_fits(selection.names, {model.name}) || selection.names.empty();
    const bool is_tagged = any_fits(selection.tags, model.tags) || selection.tags.empty();
    if (!any_fits(selection.excluded, both) && is_named && is_tagged) chosen.push_back(model);
  }
  for (const auto* patterns : {&selection.names, &selection.tags, &selection.excluded}) {
    for (const std::string& pattern : *patterns) {
      if (!used.contains(pattern))
        fail_input("no model has the {} '{}'. The nearest name or tag is '{}'; * stands for any text",
                   patterns == &selection.tags ? "tag" : "name", pattern,
                   nearest(pattern, {words.begin(), words.end()}));
    }
  }
  if (chosen.empty()) fail_input("no model has all that --only, --tag and --exclude ask for. --list shows the cases");
  return chosen;
}

}  // namespace twinrun
