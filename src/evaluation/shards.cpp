#include "evaluation/shards.h"

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "data/provenance.h"
#include "data/shard.h"
#include "describe/common_json.h"
#include "evaluation/dataset/text_labels.h"
#include "evaluation/scoring/conclusion.h"
#include "formats/digest.h"

namespace twinrun {
namespace {

constexpr int shard_format_version = 1;

Json json_of(const EvalOptions& options) {
  const DatasetOptions& dataset = options.dataset;
  const Contrast& contrast = options.contrast;
  std::vector<std::string> overrides;
  for (const std::string& text : dataset.overrides) overrides.push_back(without_secrets(text));
  return {{"config", dataset.config.string()},
          {"model", without_secrets(dataset.model)},
          {"data", dataset.data.string()},
          {"labels", dataset.labels.string()},
          {"overrides", overrides},
          {"definitions", dataset.definitions.string()},
          {"source", dataset.source.string()},
          {"entry", dataset.entry},
          {"metric", contrast.metric},
          {"max_drop", contrast.max_drop ? Json(*contrast.max_drop) : Json()},
          {"bootstrap", contrast.bootstrap},
          {"reference", options.reference ? Json(*options.reference) : Json()},
          {"seed", options.settings.seed}};
}

EvalOptions options_from(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto number = [&](const char* key) {
    return json.at(key).is_null() ? std::nullopt : std::optional(json.at(key).get<double>());
  };
  return {.dataset = {.config = text("config"),
                      .model = text("model"),
                      .data = text("data"),
                      .labels = text("labels"),
                      .overrides = json.at("overrides"),
                      .definitions = text("definitions"),
                      .source = text("source"),
                      .entry = text("entry")},
          .contrast = {text("metric"), number("max_drop"), json.at("bootstrap")},
          .reference = number("reference"),
          .settings = {.seed = json.at("seed")}};
}

// The digest depends on contents alone, so that a copy of the dataset on another machine has the same one.
std::string dataset_digest(const Plan& plan) {
  std::string text;
  for (const FileHash& file : hash_files(plan.files)) text += file.sha256;
  for (const Item& item : plan.dataset.items) text += dump_json(Json{item.name, item.labels}) + item.label_text;
  return sha256_of_text(text);
}

Prediction prediction_from(const Json& json, Task task) {
  const auto dtype = parse_dtype(json.at("dtype").get<std::string>());
  const Shape shape = json.at("shape");
  const auto bytes = decode_base64(json.at("base64").get_ref<const std::string&>());
  if (!dtype || !bytes || bytes->size() != element_count(shape) * item_size(*dtype) ||
      !is_prediction(task, *dtype, shape))
    fail_input("a prediction in a shard is damaged. Run that shard again");
  return {Tensor::copy_of(*dtype, shape, bytes->data()), json.at("remarks")};
}

Plan plan_again(const EvalOptions& options, const Json& saved) {
  try {
    Plan plan = make_plan(options.dataset);
    // The task and the classes of texts come from the models, which merging does not need.
    if (saved.contains("text_task") && takes_text_or_sound(plan.dataset.task)) {
      const auto name = std::ranges::find(task_names, saved.at("text_task").get<std::string>());
      if (name != task_names.end())
        settle_text_task(plan, static_cast<Task>(name - task_names.begin()), saved.at("classes"));
    }
    if (dataset_digest(plan) != saved.at("dataset").get<std::string>())
      fail_input("the configuration, the samples or the labels have changed");
    return plan;
  } catch (const Error& error) {
    fail_input("merging needs the dataset that the shards had, at the same paths from the working folder: {}",
               error.what());
  }
}

}  // namespace

void ShardWriter::add(size_t index, const std::vector<Prediction>& predictions) {
  Json list = Json::array();
  for (const auto& [tensor, warnings] : predictions)
    list.push_back({{"dtype", to_string(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"remarks", warnings},
                    {"base64", encode_base64({reinterpret_cast<const char*>(tensor.data()), tensor.nbytes()})}});
  samples_.append(samples_.empty() ? "" : ",").append(dump_json({{"index", index}, {"predictions", list}}));
}

void ShardWriter::skip(size_t index, const std::string& problem) {
  samples_.append(samples_.empty() ? "" : ",").append(dump_json({{"index", index}, {"problem", problem}}));
}

void ShardWriter::finish(EvalResult& result, const Plan& plan, const EvalOptions& options,
                         const std::vector<EvaluatedBackend>& backends, size_t chunk) const {
  Json saved = {{"version", shard_format_version},
                {"options", json_of(options)},
                {"dataset", dataset_digest(plan)},
                {"backends", Json::array()}};
  if (takes_text_or_sound(plan.dataset.task)) {
    saved["text_task"] = task_names[static_cast<size_t>(plan.dataset.task)];
    saved["classes"] = names_of(plan.dataset.classes);
  }
  Json fingerprinted = {result.provenance.version, saved, chunk, options.backends};
  // Pictures enter the fingerprint by their sizes, because hashing them would make every shard read all of them.
  std::error_code absent;
  if (!plan.dataset.arrays.empty()) fingerprinted.push_back(content_stamp(plan.recipe.data));
  for (const Item& item : plan.dataset.items)
    fingerprinted.push_back(fs::file_size(item.sound.empty() ? plan.recipe.data / item.name : item.sound, absent));
  for (const FileHash& file : result.provenance.files) fingerprinted.push_back(file.sha256);
  for (const auto& [report, note] : backends) {
    saved["backends"].push_back({{"report", json_of(report)}, {"note", note}});
    fingerprinted.push_back({report.name, report.version, report.device, json_of(report)["precision"]});
  }
  result.shard = options.shard;
  result.shard->fingerprint = sha256_of_text(dump_json(fingerprinted));
  result.saved = dump_json(saved);
  result.saved.insert(result.saved.size() - 1, fmt::format(",\"samples\":[{}]", samples_));
}

EvalResult merge_eval(const std::vector<Json>& shards) {
  const Json& first = shards.front().at("saved");
  if (first.at("version") != shard_format_version)
    fail_input("the shards are of a later twinrun. Merge them with that");
  const EvalOptions options = options_from(first.at("options"));
  const Plan plan = plan_again(options, first);
  EvalResult result;
  result.notes = shards.front().at("notes").get<std::vector<std::string>>();
  result.provenance = provenance_from_json(shards.front().at("provenance"));
  std::vector<EvaluatedBackend> backends;
  for (const Json& each : first.at("backends"))
    backends.push_back({backend_from_json(each.at("report")), each.at("note")});

  std::map<size_t, const Json*> samples;
  size_t listed = 0;
  for (const Json& shard : shards) {
    for (const Json& sample : shard.at("saved").at("samples")) samples[sample.at("index")] = &sample, ++listed;
    result.seconds += shard.at("seconds").get<double>();
    result.resumed += shard.at("resumed").get<size_t>();
  }
  const size_t all = plan.dataset.items.size();
  if (listed != all || samples.size() != all || samples.rbegin()->first != all - 1)
    fail_input("the shards hold {} of the dataset's {}. Run them again", samples.size(), counted(all, "sample"));
  EvalAccumulator accumulator(plan, backends.size(), options.contrast.max_drop.value_or(0), result);
  for (const auto& [index, sample] : samples) {
    if (sample->contains("problem")) {
      result.skipped.push_back({plan.dataset.items[index].name, sample->at("problem")});
      continue;
    }
    std::vector<Prediction> predictions;
    for (size_t i = 0; i < backends.size(); ++i)
      predictions.push_back(prediction_from(sample->at("predictions").at(i), plan.dataset.task));
    accumulator.add(index, predictions);
  }
  conclude(result, accumulator.finish(backends), plan, options);
  return result;
}

}  // namespace twinrun
