#include "sequence/token_model.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "graph/facts.h"
#include "model/folder.h"

namespace twinrun {
namespace {

constexpr const char* hidden_states = "encoder_hidden_states";

std::vector<Port> inputs_of(const Runner& runner) {
  const auto signature = runner.signature();
  return signature ? signature->ports : std::vector<Port>();
}

// Such a back end drives the model's own code, which keeps the cache and takes the noise, and has no ports for either.
bool runs_live_module(const ModelOnBackend& side) {
  return side.backend->capabilities().perturbation == Perturbation::own_hooks;
}

std::optional<int64_t> vocabulary_of(const ModelOnBackend& side) {
  for (const Port& port : declared_ports(side).outputs) {
    if (port.name == "logits" && port.axes && !port.axes->empty() && port.axes->back().size > 0)
      return port.axes->back().size;
  }
  return side.graph ? graph::input_limits(*side.graph, "input_ids").index_bound : std::nullopt;
}

// Of [batch, length, ...], each row at its own position.
Tensor at_positions(const Tensor& tensor, const std::vector<int64_t>& positions) {
  Shape shape = tensor.shape();
  std::vector<int64_t> places = positions;
  for (size_t row = 0; row < places.size(); ++row) places[row] += static_cast<int64_t>(row) * shape[1];
  Shape flat(shape.begin() + 1, shape.end());
  flat.front() *= shape.front();
  shape[1] = 1;
  return take(tensor.reshape(flat), 0, places).reshape(shape);
}

}  // namespace

ModelOnBackend for_tokens(const ModelOnBackend& side) {
  return runs_live_module(side) || !side.backend->capabilities().loads_file ? side.with(Option{"tokens", "on"}) : side;
}

TokenModel::TokenModel(std::shared_ptr<Runner> decoder, std::vector<StateLink> stated, std::shared_ptr<Runner> encoder)
    : decoder_(std::move(decoder)),
      encoder_(std::move(encoder)),
      stated_(std::move(stated)),
      config_(model_config(*decoder_)),
      is_pytorch_(runs_live_module(decoder_->side()) && decoder_->info().settings.contains("config")),
      holds_state_(decoder_->side().holds_state()),
      has_cache_(is_pytorch_ || holds_state_) {
  if (is_pytorch_) {
    if (config_.has_encoder) encoder_ = decoder_;
  } else if (decoder_->signature()) {
    load_parts();
  } else if (config_.has_encoder) {
    fail_input("{} declares no inputs, and can stand only for a model without an encoder. Give --inputs for one pass",
               decoder_->side().label);
  }
}

void TokenModel::load_parts() {
  const ModelOnBackend& side = decoder_->side();
  const auto later = later_decoder_beside(side.model);
  if (later && !holds_state_ && links_of(*decoder_, *decoder_).empty())
    later_decoder_ = std::make_shared<Runner>(side.with_part(*later));
  const Runner& stepping = later_decoder_ ? *later_decoder_ : *decoder_;
  links_ = links_of(stepping, stepping);
  first_links_ = links_of(*decoder_, stepping);
  require_supplied(side, inputs_of(stepping), first_links_);
  fixed_ = fixed_sizes_of(inputs_of(stepping));
  fixed_.reads_one_token = fixed_sizes_of(inputs_of(*decoder_)).reads_one_token;
  // What is told where to write its one token, and has no port for a cache, must have one inside.
  holds_state_ = holds_state_ || (fixed_.reads_one_token && first_links_.empty() && takes("cache_position"));
  has_cache_ = holds_state_ || !first_links_.empty();
  if (const auto room = fixed_.mask ? fixed_.mask : fixed_.cache)
    config_.context = std::min(*room, config_.context.value_or(*room));
  config_.has_encoder = takes(hidden_states);
  if (const auto file = encoder_beside(side.model); file && config_.has_encoder && !encoder_)
    encoder_ = std::make_shared<Runner>(side.with_part(*file));
  if (takes("inputs_embeds")) embedder_.emplace(side);
  if (!config_.vocabulary) config_.vocabulary = vocabulary_of(side);
}

std::vector<const Runner*> TokenModel::parts() const {
  std::vector<const Runner*> parts = {decoder_.get(), later_decoder_.get(), encoder_.get()};
  if (embedder_) parts.insert(parts.end(), {&embedder_->table(), embedder_->vision_encoder()});
  std::erase(parts, nullptr);
  return parts;
}

bool TokenModel::can_hand_cache_to(const TokenModel& other) const {
  if (holds_state_ || other.holds_state_ || fixed_.any() || other.fixed_.any()) return false;
  // PyTorch shows the keys and values of attention, and no other state. --state may give those any name.
  return !is_pytorch_ || std::ranges::all_of(other.links_, is_attention_cache, &StateLink::input);
}

bool TokenModel::cannot_be_padded() const {
  return config_.pads_right && !std::ranges::all_of(links_, is_attention_cache, &StateLink::input);
}

std::vector<StateLink> TokenModel::links_of(const Runner& from, const Runner& to) const {
  return pair_state(names_of(declared_ports(from.side()).outputs), names_of(inputs_of(to)), stated_);
}

bool TokenModel::takes(const std::string& input) const {
  if (!is_pytorch_ && !decoder_->signature()) return input == "input_ids";
  return is_pytorch_ || std::ranges::count(inputs_of(*decoder_), input, &Port::name) > 0;
}

std::vector<Port> TokenModel::source_ports() const {
  if (!config_.has_encoder) return {};
  if (is_pytorch_) return {{.name = "input_ids"}};
  if (encoder_) return inputs_of(*encoder_);
  std::vector<Port> ports = inputs_of(*decoder_);
  std::erase_if(ports, [](const Port& port) { return port.name != hidden_states; });
  return ports;
}

TokenBatch TokenModel::batch_of(const Prompt& prompt, std::span<const int64_t> more) const {
  TokenBatch batch({prompt}, config_.pad_token);
  for (const int64_t token : more) batch.append({token});
  return batch;
}

Tensors TokenModel::encoder_feed(const TokenBatch& batch) const {
  Tensors feed = batch.encoder_inputs();
  std::erase_if(feed, [](const NamedTensor& input) { return input.name == "token_type_ids"; });
  for (const Port& port : inputs_of(*encoder_)) {
    if (find(feed, port.name) == nullptr) {
      fail_input(
          "the encoder takes '{}', and the prompt gives {}. A model of speech needs WAV files, and one of text "
          "needs text",
          port.name, quoted_list(names_of(feed)));
    }
  }
  return feed;
}

Tensors TokenModel::encode(const TokenBatch& batch) {
  if (!config_.has_encoder) return {};
  if (find(batch.encoder_inputs(), hidden_states) != nullptr) return batch.encoder_inputs();
  if (!encoder_)
    fail_input("{} is a decoder, and no encoder_model lies beside it. Put that there", decoder_->side().model.string());
  return {{hidden_states, copy(encoder_->run(encoder_feed(batch)).front().tensor)}};
}

Tensors TokenModel::decoder_feed(const TokenBatch& batch, size_t first, const Tensors& carried) const {
  Tensors known = batch.decoder_inputs(first);
  known.insert(known.end(), carried.begin(), carried.end());
  if (is_pytorch_) {
    std::erase_if(known, [&](const NamedTensor& each) { return each.name == "position_ids" && !with_positions_; });
    return known;
  }
  Tensors feed;
  if (!decoder_->signature()) {
    for (const char* name : {"input_ids", "attention_mask", "position_ids"}) feed.push_back({name, at(known, name)});
    feed.insert(feed.end(), batch.pictures().begin(), batch.pictures().end());
    return feed;
  }
  put(known, "attention_mask", at_fixed_length(at(known, "attention_mask"), fixed_));
  if (embedder_)
    put(known, "inputs_embeds",
        embedder_->embeddings(at(known, "input_ids"), first == 0 ? batch.pictures() : Tensors(), config_.image_token));
  for (const Port& port : inputs_of(decoder(first))) {
    if (const Tensor* tensor = find(known, port.name)) {
      feed.push_back({port.name, astype(*tensor, port.dtype.value_or(tensor->dtype()))});
    } else if (const Tensor* states = find(known, hidden_states);
               port.name == "encoder_attention_mask" && states != nullptr) {
      const Shape shape(states->shape().begin(), states->shape().begin() + 2);
      feed.push_back(
          {port.name, from_doubles(port.dtype.value_or(DType::int64), shape, std::vector(element_count(shape), 1.0))});
    } else if (first == 0) {
      feed.push_back({port.name, initial_state(with_head_size(port, config_), batch.rows())});
    }
  }
  return feed;
}

Tensors TokenModel::feed_for_last(size_t positions, const TokenBatch& batch, Tensors carried) const {
  if (is_pytorch_)
    carried.push_back(
        {"twinrun.last_positions", from_doubles(DType::int64, {}, std::vector{static_cast<double>(positions)})});
  return decoder_feed(batch, 0, carried);
}

Tensors TokenModel::without_cache(Tensors outputs) const {
  std::erase_if(outputs, [&](const NamedTensor& each) {
    return is_cache_output(each.name) || std::ranges::count(stated_, each.name, &StateLink::output) > 0;
  });
  const auto named = std::ranges::find(outputs, "logits", &NamedTensor::name);
  if (named != outputs.end()) std::iter_swap(outputs.begin(), named);
  const size_t rank = outputs.empty() ? 0 : outputs.front().tensor.shape().size();
  if ((rank != 2 && rank != 3) || outputs.front().tensor.size() == 0) {
    throw Error(
        {.kind = ErrorKind::runtime,
         .message = "it gives no logits [batch, length, vocabulary]; its outputs are " + quoted_list(names_of(outputs)),
         .backend = decoder_->side().label});
  }
  auto& [name, logits] = outputs.front();
  name = "logits";
  if (rank == 2) logits = logits.reshape({logits.shape()[0], 1, logits.shape()[1]});
  return outputs;
}

void TokenModel::advance(const TokenBatch& batch, size_t first, Tensors& carried) {
  const std::vector<StateLink>& links = first == 0 ? first_links_ : links_;
  for (const auto& [name, tensor] : decoder(first).run(decoder_feed(batch, first, carried))) {
    const auto link = std::ranges::find(links, name, &StateLink::output);
    if (tensor.size() > 0 && (link != links.end() || (is_pytorch_ && is_cache_output(name))))
      put(carried, is_pytorch_ ? usual_input_of(name) : link->input, copy(tensor));
  }
}

Tensors TokenModel::step(size_t first) {
  Tensors outputs;
  const Tensors feed = decoder_feed(batch_, first, carried_);
  if (!has_cache_ || (later_decoder_ && first == 0)) {
    outputs = decoder_->run(feed);
    for (const StateLink& link : first_links_) put(carried_, link.input, at(outputs, link.output));
  } else {
    if (!std::exchange(is_under_way_, true)) decoder(first).reset();
    outputs = decoder(first).step(feed, links_);
    carried_.clear();
  }
  outputs = without_cache(std::move(outputs));
  const Shape logits = outputs.front().tensor.shape();
  for (auto& [name, tensor] : outputs) {
    if (tensor.shape().size() < 2 || tensor.shape()[0] != logits[0] || tensor.shape()[1] != logits[1]) continue;
    const bool has_all =
        first == 0 && std::cmp_equal(logits[0], batch_.rows()) && std::cmp_equal(logits[1], batch_.length());
    tensor = has_all ? at_positions(tensor, batch_.last_positions()) : take(tensor, 1, {logits[1] - 1});
  }
  return outputs;
}

Tensors TokenModel::start(const std::vector<Prompt>& prompts, size_t extra_padding, bool with_positions) {
  with_positions_ = with_positions;
  is_under_way_ = false;
  const TokenBatch whole(prompts, config_.pad_token, extra_padding, config_.pads_right);
  carried_ = encode(whole);
  batch_ = fixed_.reads_one_token ? whole.prefix(1) : whole;
  Tensors outputs = step(0);
  while (batch_.length() < whole.length()) {
    batch_ = whole.prefix(batch_.length() + 1);
    outputs = step(batch_.length() - 1);
  }
  return outputs;
}

Tensors TokenModel::next(const std::vector<int64_t>& tokens) {
  batch_.append(tokens);
  return step(has_cache_ ? batch_.length() - 1 : 0);
}

Tensors TokenModel::one_pass(const Prompt& prompt, std::span<const int64_t> more) {
  const TokenBatch batch = batch_of(prompt, more);
  return without_cache(decoder_->run(decoder_feed(batch, 0, encode(batch))));
}

}  // namespace twinrun
