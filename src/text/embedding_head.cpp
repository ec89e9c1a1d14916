#include "text/embedding_head.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/safetensors.h"

namespace twinrun {
namespace {

using Values = std::vector<double>;

struct PoolingName {
  Pooling pooling;
  const char* mode;  // Under "pooling_mode", since release 5.4.
  const char* flag;  // Before it. The results of several are joined in this order.
};

constexpr std::array pooling_names = {
    PoolingName{Pooling::first, "cls", "pooling_mode_cls_token"},
    PoolingName{Pooling::max, "max", "pooling_mode_max_tokens"},
    PoolingName{Pooling::mean, "mean", "pooling_mode_mean_tokens"},
    PoolingName{Pooling::mean_sqrt_length, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    PoolingName{Pooling::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    PoolingName{Pooling::last, "lasttoken", "pooling_mode_lasttoken"}};

[[noreturn]] void fail_unknown(const fs::path& file, std::string_view what, const Json& value) {
  fail_input(
      "{} has the {} {}, which twinrun cannot apply. Export the model with its sentence_embedding, or compare the "
      "pooled tokens alone, as with --set 'pooling: mean'",
      file.string(), what, dump_json(value));
}

std::string last_word(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

std::vector<Pooling> poolings_in(const Json& config, const fs::path& file) {
  std::vector<Pooling> found;
  for (const Json& mode : config.value("pooling_mode", Json())) {
    const auto* name = std::ranges::find_if(pooling_names, [&](const PoolingName& each) { return mode == each.mode; });
    if (name == pooling_names.end()) fail_unknown(file, "pooling", mode);
    found.push_back(name->pooling);
  }
  if (!found.empty()) return found;
  for (const PoolingName& name : pooling_names) {
    if (config.value(name.flag, false)) found.push_back(name.pooling);
  }
  return found.empty() ? std::vector{Pooling::mean} : found;
}

// The special token that ends a text is not the prompt's.
size_t length_of_prompt(const std::string& prompt, TextCodec& codec) {
  const Tensors encoded = codec.encode(prompt);
  const auto tokens = at(encoded, "input_ids").values<int64_t>();
  return tokens.size() - (!tokens.empty() && codec.decode(tokens.last(1)).empty() ? 1 : 0);
}

// `column` has one channel of the tokens, from place `first` on.
double pooled(Pooling pooling, const Values& column, size_t first) {
  const auto count = static_cast<double>(column.size());
  double weighted = 0;
  for (size_t i = 0; i < column.size(); ++i) weighted += static_cast<double>(first + i + 1) * column[i];
  const double sum = std::reduce(column.begin(), column.end());
  switch (pooling) {
    case Pooling::first: return column.front();
    case Pooling::last: return column.back();
    case Pooling::max: return std::isnan(sum) ? sum : std::ranges::max(column);
    case Pooling::mean_sqrt_length: return sum / std::sqrt(count);
    case Pooling::weighted_mean: return weighted / (count * (static_cast<double>(first) + (count + 1) / 2));
    default: return sum / count;
  }
}

// A module's weights, each as its values.
class ModuleWeights {
 public:
  ModuleWeights(fs::path file, TextCodec& codec) : file_(std::move(file)) {
    for (const auto& [name, tensor] : extension_of(file_) == ".bin" ? codec.weights(file_) : read_safetensors(file_))
      values_[name] = to_doubles(tensor);
  }

  bool has(const std::string& name) const { return values_.contains(name); }

  const Values& at(const std::string& name, size_t size) const {
    if (!has(name) || values_.at(name).size() != size)
      fail_input("{} has no '{}' of {}, so it does not fit the model", file_.string(), name, counted(size, "number"));
    return values_.at(name);
  }

  Values times(const std::string& matrix, const Values& x, size_t rows) const {
    const Values& weights = at(matrix, rows * x.size());
    Values y(rows);
    for (size_t row = 0; row < rows; ++row)
      y[row] = std::transform_reduce(x.begin(), x.end(), &weights[row * x.size()], 0.0);
    return y;
  }

 private:
  fs::path file_;
  std::map<std::string, Values> values_;
};

EmbeddingHead::Module dense_module(const Json& config, const fs::path& file, const ModuleWeights& weights) {
  static const std::map<std::string, double (*)(double)> activations = {
      {"Identity", [](double x) { return x; }},
      {"Tanh", [](double x) { return std::tanh(x); }},
      {"ReLU", [](double x) { return std::max(x, 0.0); }},
      {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"SiLU", [](double x) { return x / (1 + std::exp(-x)); }},
      {"GELU", [](double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); }}};
  const std::string named = config.value("activation_function", "torch.nn.Tanh");
  if (!named.starts_with("torch.") || !activations.contains(last_word(named))) fail_unknown(file, "activation", named);
  return [weights, activation = activations.at(last_word(named)), size = config.at("out_features").get<size_t>(),
          has_bias = config.value("bias", true), has_residual = config.value("use_residual", false)](const Values& x) {
    Values y = weights.times("linear.weight", x, size);
    const Values bias = has_bias ? weights.at("linear.bias", size) : Values(size);
    const Values rest = !has_residual ? Values(size) : x.size() == size ? x : weights.times("residual.weight", x, size);
    for (size_t i = 0; i < size; ++i) y[i] = activation(y[i] + bias[i]) + rest[i];
    return y;
  };
}

double squared_length(const Values& x) { return std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0); }

// Both floors are PyTorch's defaults.
Values normalized(Values x) {
  const double length = std::max(std::sqrt(squared_length(x)), 1e-12);
  for (double& value : x) value /= length;
  return x;
}

EmbeddingHead::Module layer_norm_module(const ModuleWeights& weights) {
  return [weights](Values x) {
    const auto size = static_cast<double>(x.size());
    const double mean = std::reduce(x.begin(), x.end()) / size;
    for (double& value : x) value -= mean;
    const double deviation = std::sqrt(squared_length(x) / size + 1e-5);
    const Values& gain = weights.at("norm.weight", x.size());
    const Values& bias = weights.at("norm.bias", x.size());
    for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / deviation * gain[i] + bias[i];
    return x;
  };
}

}  // namespace

EmbeddingHead::EmbeddingHead(std::optional<Pooling> chosen, const std::optional<fs::path>& folder, TextCodec& codec) {
  if (chosen) poolings_ = {*chosen};
  if (chosen || !folder) return;
  try {
    read_usage(*folder / "config_sentence_transformers.json");
    read_modules(*folder, codec);
  } catch (const Error& error) {
    failure_ = error.failure();
  } catch (const Json::exception& error) {
    failure_ = {.message = fmt::format("{} is not as sentence-transformers writes it: {}", files_.back().string(),
                                       error.what())};
  }
}

Json EmbeddingHead::read(const fs::path& file) {
  return parse_json(read_text(files_.emplace_back(file)), file.string());
}

void EmbeddingHead::read_usage(const fs::path& file) {
  const Json config = fs::exists(file) ? read(file) : Json::object();
  if (const Json name = config.value("default_prompt_name", Json()); !name.is_null())
    prompt_ = config.at("prompts").at(name.get<std::string>());
  if (const Json size = config.value("truncate_dim", Json()); size.is_number_unsigned() && size > 0)
    most_values_ = size;
}

void EmbeddingHead::read_modules(const fs::path& folder, TextCodec& codec) {
  const fs::path list = folder / "modules.json";
  const Json only_pooling = {{"type", "sentence_transformers.models.Pooling"}, {"path", "1_Pooling"}};
  bool has_pooled = false;
  for (const Json& module : fs::exists(list) ? read(list) : Json::array({only_pooling})) {
    const std::string type = module.at("type");
    const std::string kind = type.starts_with("sentence_transformers.") ? last_word(type) : "";
    // The network itself may be of any class, and comes first.
    if (kind == "Dropout" || (!has_pooled && last_word(type) == "Transformer")) continue;
    const fs::path own = folder / module.at("path").get<std::string>();
    const fs::path file = own / "config.json";
    const Json config = kind == "Normalize" && !fs::exists(file) ? Json::object() : kind.empty() ? Json() : read(file);
    const auto weights = [&] {
      const bool is_pickled = !fs::exists(own / "model.safetensors") && fs::exists(own / "pytorch_model.bin");
      return ModuleWeights(files_.emplace_back(own / (is_pickled ? "pytorch_model.bin" : "model.safetensors")), codec);
    };
    const auto is_on_embedding = [&](const char* key) {
      return !config.contains(key) || config.at(key) == "sentence_embedding";
    };
    const bool follows = has_pooled && is_on_embedding("module_input_name") && is_on_embedding("module_output_name");
    if (kind == "Pooling" && !std::exchange(has_pooled, true)) {
      poolings_ = poolings_in(config, file);
      if (!prompt_.empty() && !config.value("include_prompt", true))
        unpooled_tokens_ = length_of_prompt(prompt_, codec);
    } else if (kind == "Dense" && follows) {
      modules_.push_back(dense_module(config, file, weights()));
    } else if (kind == "LayerNorm" && follows) {
      modules_.push_back(layer_norm_module(weights()));
    } else if (kind == "Normalize" && follows) {
      modules_.emplace_back(normalized);
    } else {
      fail_unknown(list, "module", type);
    }
    if (kind != "Pooling") module_kinds_.push_back(kind);
  }
}

Tensor EmbeddingHead::embedding(const Tensor& vectors) const {
  if (failure_) throw Error(*failure_);
  const Values values = to_doubles(vectors);
  const auto size = static_cast<size_t>(vectors.shape().back());
  Values result;
  const size_t first = std::min(unpooled_tokens_, values.size() / size - 1);
  Values column(values.size() / size - first);
  for (const Pooling pooling : poolings_) {
    for (size_t channel = 0; channel < size; ++channel) {
      for (size_t token = 0; token < column.size(); ++token) column[token] = values[(first + token) * size + channel];
      result.push_back(pooled(pooling, column, first));
    }
  }
  for (const Module& module : modules_) result = module(std::move(result));
  return truncated(from_doubles(DType::float32, {std::ssize(result)}, result));
}

std::string EmbeddingHead::steps() const {
  std::vector<std::string> names;
  names.reserve(poolings_.size());
  for (const Pooling pooling : poolings_)
    names.push_back(std::ranges::find(pooling_names, pooling, &PoolingName::pooling)->mode + std::string(" pooling"));
  std::ranges::copy(module_kinds_, std::back_inserter(names));
  return join(names, " + ");
}

Tensor EmbeddingHead::truncated(const Tensor& embedding) const {
  return rows_of(embedding, 0, std::min(embedding.size(), most_values_));
}

}  // namespace twinrun
