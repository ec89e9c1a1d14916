#include "checks/shipped/settings.h"

#include <cmath>
#include <future>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/text.h"
#include "metrics/statistics.h"
#include "sequence/shipped_files.h"
#include "text/embedding_head.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// A runtime takes the first of these files that the folder has.
Json generation_settings(const ShippedPair& pair, size_t side) {
  if (const Json genai = pair.read(side, "genai_config.json"); !genai.empty()) {
    Json settings = genai.value("search", Json::object());
    settings["eos_token_id"] = genai.value("model", Json::object()).value("eos_token_id", Json());
    return settings;
  }
  const bool has_own = fs::exists(pair.folder(side) / "generation_config.json");
  return pair.read(side, has_own ? "generation_config.json" : "config.json");
}

std::set<int64_t> stop_tokens_in(const Json& settings) {
  std::set<int64_t> tokens;
  for (const Json& token : settings.value("eos_token_id", Json())) tokens.insert(token.get<int64_t>());
  return tokens;
}

// With transformers' defaults for those that are left out.
Json sampling_in(const Json& settings) {
  Json sampling = {{"do_sample", false}, {"num_beams", 1}, {"repetition_penalty", 1.0}};
  if (settings.value("do_sample", Json()) == true)
    sampling.update({{"temperature", 1.0}, {"top_k", 50}, {"top_p", 1.0}});
  for (const auto& item : sampling.items()) {
    if (!settings.value(item.key(), Json()).is_null()) item.value() = settings.at(item.key());
  }
  return sampling;
}

// To stop at one more special token cuts no answer short.
bool is_special(ShippedPair& pair, int64_t token) {
  if (!folder_of(ShippedPart::tokenizer, pair.folder(0))) return false;
  const std::span tokens(&token, 1);
  return pair.codec(0).decode(tokens).empty() && !pair.codec(0).decode(tokens, true).empty();
}

bool are_apart(const Tensor& reference, const Tensor& test) {
  if (reference.shape() != test.shape()) return true;
  const Statistics found = statistics(reference, test);
  const double peak = std::max(std::abs(found.reference_min), std::abs(found.reference_max));
  return found.nonfinite_unequal > 0 || found.max_abs_error > policy::most_feature_error * peak;
}

Tensor unit_vector(const Tensor& vector) {
  std::vector<double> values = to_doubles(vector);
  double squares = 0;
  for (const double value : values) squares += value * value;
  for (double& value : values) value /= std::sqrt(squares);
  return from_doubles(DType::float32, vector.shape(), values);
}

Tensor seeded_token_vectors(const ShippedPair& pair) {
  constexpr int64_t tokens = 24;
  const Json pooling = pair.read(0, "1_Pooling/config.json");
  const int64_t size =
      pooling.value("word_embedding_dimension",
                    pooling.value("embedding_dimension", pair.read(0, "config.json").value("hidden_size", tokens)));
  constexpr int64_t largest_size = 1 << 16;
  if (size < 1 || size > largest_size) fail_input("{} states embeddings of the size {}", pair.folder(0).string(), size);
  Random random(0);
  std::vector<double> values(static_cast<size_t>(tokens * size));
  for (double& value : values) value = static_cast<double>(random.next() % 2001) / 1000 - 1;
  return from_doubles(DType::float32, {tokens, size}, values);
}

}  // namespace

ShippedFinding compare_stop_tokens(ShippedPair& pair) {
  const std::array settings = {generation_settings(pair, 0), generation_settings(pair, 1)};
  const std::set<int64_t> expected = stop_tokens_in(settings[0]);
  const std::set<int64_t> got = stop_tokens_in(settings[1]);
  ShippedFinding found;
  const auto samples_by_caller = [](const Json& each) { return each.contains("sampled_by_caller"); };
  if (const std::string text = differing_settings(sampling_in(settings[0]), sampling_in(settings[1]));
      !text.empty() && std::ranges::none_of(settings, samples_by_caller))
    found.notes.push_back(fmt::format("The test side samples otherwise by default: {}.", text));
  if (expected == got) return found;
  const std::string text = fmt::format("the test side stops at the tokens [{}], and the reference at [{}]",
                                       fmt::join(got, ", "), fmt::join(expected, ", "));
  const auto does_no_harm = [&](int64_t token) { return expected.contains(token) || is_special(pair, token); };
  if (std::ranges::includes(got, expected) && std::ranges::all_of(got, does_no_harm)) {
    found.notes.push_back(fmt::format("More special tokens end an answer: {}.", text));
  } else {
    found.cause = {CauseKind::stop_tokens, text,
                   pair.advice("Ship the original's eos_token_id, in generation_config.json or genai_config.json.")};
  }
  return found;
}

ShippedFinding compare_pooling(ShippedPair& pair) {
  const std::array heads = {EmbeddingHead(std::nullopt, pair.folder(0), pair.codec(0)),
                            EmbeddingHead(std::nullopt, pair.folder(1), pair.codec(1))};
  const Tensor vectors = seeded_token_vectors(pair);
  const std::array embeddings = {heads[0].embedding(vectors), heads[1].embedding(vectors)};
  const auto limit_of = [&](size_t side) {
    return pair.read(side, "sentence_bert_config.json").value("max_seq_length", Json());
  };
  std::string evidence;
  if (are_apart(unit_vector(embeddings[0]), unit_vector(embeddings[1]))) {
    evidence = fmt::format(
        "of the same tokens' vectors, the test side makes another embedding: by {}, and the reference by {}",
        heads[1].steps(), heads[0].steps());
  } else if (are_apart(embeddings[0], embeddings[1]) && fs::exists(pair.folder(1) / "modules.json")) {
    evidence = fmt::format("the test side's embedding has another length: it is made by {}, and the reference's by {}",
                           heads[1].steps(), heads[0].steps());
  } else if (heads[0].prompt() != heads[1].prompt()) {
    evidence = fmt::format("the test side puts {:?} before each text, and the reference {:?}", heads[1].prompt(),
                           heads[0].prompt());
  } else if (!limit_of(0).is_null() && !limit_of(1).is_null() && limit_of(0) != limit_of(1)) {
    evidence = fmt::format("the test side cuts a text at {} tokens, and the reference at {}", dump_json(limit_of(1)),
                           dump_json(limit_of(0)));
  }
  if (evidence.empty()) return {};
  return {ProvedCause{CauseKind::pooling, evidence,
                      pair.advice("Ship the original's modules.json, with the files and folders beside it.")}};
}

ShippedFinding compare_processors(ShippedPair& pair) {
  auto pending = std::async(std::launch::async, [&] { return pair.codec(1).processed_probes(); });
  const Tensors reference = pair.codec(0).processed_probes();
  const Tensors test = pending.get();
  for (const auto& [name, expected] : reference) {
    const Tensor* got = find(test, name);
    if (got != nullptr && !are_apart(expected, *got)) continue;
    const std::string settings =
        differing_settings(pair.read(0, "preprocessor_config.json"), pair.read(1, "preprocessor_config.json"));
    return {ProvedCause{
        CauseKind::config,
        fmt::format("the test side's processor gives other {}: in its preprocessor_config.json, {}", name, settings),
        "Ship the original's preprocessor_config.json."}};
  }
  return {};
}

ShippedFinding compare_labels(ShippedPair& pair) {
  std::array<Json, 2> labels;
  for (size_t side = 0; side < 2; ++side) {
    labels[side] = pair.read(side, "config.json").value("id2label", Json());
    // These are what transformers writes where no names were given.
    if (!labels[side].is_object() || labels[side].value("0", Json()) == "LABEL_0") return {.has_compared = false};
  }
  const std::string text = differing_settings({{"id2label", labels[0]}}, {{"id2label", labels[1]}});
  if (text.empty()) return {};
  return {ProvedCause{CauseKind::config, "in the test side's config.json, " + text,
                      "Ship the original's names of the classes."}};
}

}  // namespace twinrun
