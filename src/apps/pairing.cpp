#include "apps/pairing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "diagnosis/causes/pictures.h"
#include "metrics/assignment.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

constexpr size_t values_in_signature = 512;
// A first axis that is longer than this counts something else than samples, such as pillars.
constexpr int64_t largest_batch = 256;
constexpr size_t most_axes_to_move = 5;
// What equal order is worth beside a correlation, which it only decides between.
constexpr double weight_of_order = 1e-3;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<double> some_values(const Tensor& tensor) {
  std::vector<double> values;
  for (size_t i = 0; i < tensor.size(); i += (tensor.size() / values_in_signature) | 1)
    values.push_back(std::isfinite(item(tensor, i)) ? item(tensor, i) : 0);
  return values;
}

double likeness_of(const std::vector<double>& a, const std::vector<double>& b) {
  return a.size() == b.size() ? std::max(correlation(a, b), 0.0) : 0;
}

Tensor largest_in(const Tensors& tensors) {
  const auto found = std::ranges::max_element(tensors, {}, [](const NamedTensor& each) { return each.tensor.size(); });
  return found == tensors.end() ? Tensor() : found->tensor;
}

// What a call is recognised by, whatever a program has done wrong to its input.
struct CallSignature {
  std::array<std::vector<double>, 2> input;  // A picture is read in both layouts.
  std::vector<double> output;
  bool is_blank = false;

  explicit CallSignature(const CallPart& part) {
    const Tensor given = largest_in(part.tensors(inward));
    for (const bool is_misread : {false, true})
      input[is_misread] = has_channels_last(given.shape())
                              ? thumbnail_of(without_padding(as_picture(given, is_misread)))
                              : some_values(given);
    const Tensor result = largest_in(part.tensors(outward));
    output = some_values(has_channels_last(result.shape()) ? as_picture(result) : result);
    const Statistics found = statistics(given, given);
    is_blank = found.reference_min >= found.reference_max;
  }

  double likeness(const CallSignature& other) const {
    return std::max({likeness_of(input[0], other.input[0]), likeness_of(input[0], other.input[1]),
                     likeness_of(input[1], other.input[0])}) +
           likeness_of(output, other.output) / 2;
  }
};

// Zero unless all its tensors have one row for each sample.
int64_t batch_of(const WatchedCall& call) {
  const Tensors inputs = call.tensors(inward);
  const int64_t rows =
      inputs.empty() || inputs.front().tensor.shape().size() < 2 ? 0 : inputs.front().tensor.shape()[0];
  if (rows <= 1 || rows > largest_batch) return rows == 1 ? 1 : 0;
  const auto has_rows = [&](const NamedTensor& each) {
    return !each.tensor.shape().empty() && each.tensor.shape()[0] == rows;
  };
  return std::ranges::all_of(inputs, has_rows) && std::ranges::all_of(call.tensors(outward), has_rows) ? rows : 0;
}

std::array<std::vector<CallPart>, 2> parts_of(const std::array<const WatchedCalls*, 2>& sides) {
  const Tensor first = largest_in(sides[0]->front()->tensors(inward));
  const bool are_pictures =
      first.shape().size() == 4 && first.size() > 0 && has_channels_last(rows_of(first, 0, 1).shape());
  const std::array batches = {batch_of(*sides[0]->front()), batch_of(*sides[1]->front())};
  const bool splits = are_pictures || (batches[0] != batches[1] && std::ranges::min(batches) > 0);
  std::array<std::vector<CallPart>, 2> parts;
  for (size_t side = 0; side < 2; ++side) {
    for (const auto& call : *sides[side]) {
      const int64_t rows = splits ? batch_of(*call) : 0;
      if (rows <= 1) parts[side].push_back({call});
      for (int64_t row = 0; rows > 1 && row < rows; ++row) parts[side].push_back({call, row});
    }
  }
  return parts;
}

void count_lone_calls(const std::vector<CallPart>& parts, const std::vector<CallSignature>& signatures,
                      const std::vector<bool>& is_paired, size_t side, PairedCalls& paired) {
  std::optional<size_t> begun_run;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_paired[i]) begun_run = parts[i].call->run;
    bool is_idle = is_paired[i] || signatures[i].is_blank;
    for (size_t k = 0; k < parts.size() && !is_idle; ++k)
      is_idle =
          is_paired[k] && signatures[k].input == signatures[i].input && signatures[k].output == signatures[i].output;
    if (!is_idle) ++(begun_run == parts[i].call->run ? paired.lone_calls : paired.early_calls)[side];
  }
}

std::vector<CallPair> pair_parts(const std::array<std::vector<CallPart>, 2>& parts, PairedCalls& paired) {
  const auto is_same_input = [](const CallPart& a, const CallPart& b) {
    return !a.call->input.empty() && a.call->input == b.call->input;
  };
  std::vector<CallPair> pairs;
  if (std::ranges::equal(parts[0], parts[1], is_same_input) &&
      std::ranges::adjacent_find(parts[0], is_same_input) == parts[0].end()) {
    for (size_t i = 0; i < parts[0].size(); ++i) pairs.push_back({parts[0][i], parts[1][i]});
    return pairs;
  }
  std::array<std::vector<CallSignature>, 2> signatures;
  for (size_t side = 0; side < 2; ++side) {
    for (const CallPart& part : parts[side]) signatures[side].emplace_back(part);
  }
  std::vector<std::vector<Candidate>> candidates(parts[0].size());
  for (size_t i = 0; i < parts[0].size(); ++i) {
    for (size_t j = 0; j < parts[1].size(); ++j) {
      const bool may_pair =
          parts[0][i].call->input.empty() || parts[1][j].call->input.empty() || is_same_input(parts[0][i], parts[1][j]);
      const double apart = std::abs(static_cast<double>(i) - static_cast<double>(j));
      if (may_pair)
        candidates[i].push_back({j, 1 + signatures[0][i].likeness(signatures[1][j]) + weight_of_order / (1 + apart)});
    }
  }
  const auto partners = assign(candidates, parts[1].size());
  std::array is_paired = {std::vector<bool>(parts[0].size()), std::vector<bool>(parts[1].size())};
  for (size_t i = 0; i < partners.size(); ++i) {
    if (!partners[i]) continue;
    pairs.push_back({parts[0][i], parts[1][*partners[i]]});
    is_paired[0][i] = is_paired[1][*partners[i]] = true;
  }
  for (size_t side = 0; side < 2; ++side)
    count_lone_calls(parts[side], signatures[side], is_paired[side], side, paired);
  return pairs;
}

// Nothing if the two cannot be one port. A size may differ along one axis, or along two if the inputs' sizes do.
std::optional<double> port_likeness(const NamedTensor& reference, const NamedTensor& test, size_t most_other_axes) {
  const Tensor ours = laid_out_as(test.tensor, reference.tensor.shape());
  const Shape& shape = reference.tensor.shape();
  const double by_name = !reference.name.empty() && reference.name == test.name ? 1 : 0;
  if (ours.shape() == shape) return 2 + by_name + likeness_of(some_values(reference.tensor), some_values(ours));
  if (ours.shape().size() != shape.size()) return std::nullopt;
  size_t others = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) others += ours.shape()[axis] != shape[axis] ? 1 : 0;
  return others <= most_other_axes ? std::optional(by_name + 1.0 / static_cast<double>(1 + others)) : std::nullopt;
}

std::vector<PortPair> pair_ports(const Tensors& reference, const Tensors& test, size_t most_other_axes) {
  std::vector<std::vector<Candidate>> candidates(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    for (size_t j = 0; j < test.size(); ++j) {
      if (const auto likeness = port_likeness(reference[i], test[j], most_other_axes))
        candidates[i].push_back({j, *likeness + (i == j ? weight_of_order : 0)});
    }
  }
  std::vector<PortPair> pairs;
  const auto partners = assign(candidates, test.size());
  for (size_t i = 0; i < partners.size(); ++i) {
    if (partners[i]) pairs.push_back({i, *partners[i]});
  }
  return pairs;
}

void add_network(PairedCalls& paired, const std::array<const WatchedCalls*, 2>& sides) {
  NetworkPair network{pair_parts(parts_of(sides), paired)};
  if (network.calls.empty()) {
    for (size_t side = 0; side < 2; ++side) paired.lone_networks[side].push_back(sides[side]->front());
    return;
  }
  const CallPair& last = network.calls.back();
  const std::array inputs = {last[0].tensors(inward), last[1].tensors(inward)};
  network.ports[inward] = pair_ports(inputs[0], inputs[1], SIZE_MAX);
  const bool has_one_size = largest_in(inputs[0]).size() == largest_in(inputs[1]).size();
  network.ports[outward] = pair_ports(last[0].tensors(outward), last[1].tensors(outward), has_one_size ? 1 : 2);
  paired.networks.push_back(std::move(network));
}

// How alike the sizes of two networks' largest input and output are, from 0 to 2.
double network_likeness(const WatchedCall& reference, const WatchedCall& test) {
  double likeness = 0;
  for (const Flow flow : {inward, outward}) {
    const auto size_of = [&](const WatchedCall& call) {
      return static_cast<double>(largest_in(call.tensors(flow)).size() + 1) /
             static_cast<double>(std::max<int64_t>(batch_of(call), 1));
    };
    const double ratio = size_of(reference) / size_of(test);
    likeness += std::min(ratio, 1 / ratio);
  }
  return likeness;
}

}  // namespace

Tensors CallPart::tensors(Flow flow) const {
  Tensors found = call->tensors(flow);
  for (NamedTensor& each : row ? std::span(found) : std::span<NamedTensor>())
    each.tensor = rows_of(each.tensor, *row, 1);
  return found;
}

std::vector<PairedTensor> NetworkPair::tensors(const CallPair& pair, Flow flow) const {
  const std::array sides = {pair[0].tensors(flow), pair[1].tensors(flow)};
  std::vector<PairedTensor> found;
  for (const auto& [i, j] : ports[flow]) {
    // A call that lacks a tensor which another call has gets an empty one, which agrees with nothing.
    const NamedTensor theirs = i < sides[0].size() ? sides[0][i] : NamedTensor();
    const NamedTensor ours = j < sides[1].size() ? sides[1][j] : NamedTensor();
    const std::string name = !ours.name.empty() ? ours.name : !theirs.name.empty() ? theirs.name : std::to_string(j);
    found.push_back({name, theirs.tensor, laid_out_as(ours.tensor, theirs.tensor.shape())});
  }
  return found;
}

std::string NetworkPair::name_of(const CallPair& pair) const {
  for (const CallPart& part : pair) {
    if (!part.call->input.empty()) return part.call->input;
  }
  return fmt::format("call {}", &pair - calls.data() + 1);
}

PairedCalls pair_calls(const Watched& reference, const Watched& test) {
  const std::array networks = {by_network(reference.calls), by_network(test.calls)};
  std::vector<std::vector<Candidate>> candidates(networks[0].size());
  for (size_t i = 0; i < networks[0].size(); ++i) {
    for (size_t j = 0; j < networks[1].size(); ++j) {
      const bool is_only = networks[0].size() == 1 && networks[1].size() == 1;
      const double likeness = is_only ? 1 : network_likeness(*networks[0][i].back(), *networks[1][j].back());
      if (!networks[0][i].front()->is_part || networks[0].size() == networks[1].size())
        candidates[i].push_back({j, likeness + (i == j ? weight_of_order : 0)});
    }
  }
  PairedCalls paired;
  const auto partners = assign(candidates, networks[1].size());
  for (size_t i = 0; i < partners.size(); ++i) {
    if (partners[i]) add_network(paired, {&networks[0][i], &networks[1][*partners[i]]});
    if (!partners[i]) paired.lone_networks[0].push_back(networks[0][i].front());
  }
  for (size_t j = 0; j < networks[1].size(); ++j) {
    if (std::ranges::count(partners, j) == 0) paired.lone_networks[1].push_back(networks[1][j].front());
  }
  return paired;
}

Tensor laid_out_as(const Tensor& tensor, const Shape& shape) {
  const Shape own = without_ones(tensor.shape());
  const Shape wanted = without_ones(shape);
  if (own == wanted) return tensor.reshape(shape);
  if (std::ranges::is_permutation(own, wanted) && own.size() <= most_axes_to_move) {
    // Moving the channels is a rotation of the axes, so those come first.
    std::vector<std::vector<size_t>> orders;
    std::vector<size_t> axes(own.size());
    std::iota(axes.begin(), axes.end(), 0);
    do {
      if (std::ranges::equal(axes, wanted, [&](size_t axis, int64_t size) { return own[axis] == size; }))
        orders.push_back(axes);
    } while (std::ranges::next_permutation(axes).found);
    const auto breaks = [](const std::vector<size_t>& order) {
      return std::inner_product(order.begin() + 1, order.end(), order.begin(), 0, std::plus(), std::less());
    };
    const bool are_same_layout =
        has_channels_last(shape) && has_channels_last(shape) == has_channels_last(tensor.shape());
    if (!are_same_layout) return transpose(tensor.reshape(own), std::ranges::min(orders, {}, breaks)).reshape(shape);
  }
  const auto is_last = has_channels_last(shape);
  if (!is_last || !has_channels_last(tensor.shape())) return tensor;
  const Tensor picture = astype(as_picture(tensor), tensor.dtype());
  const Tensor moved = *is_last ? picture : transpose(picture, {2, 0, 1});
  Shape sizes(shape.size() - 3, 1);
  sizes.insert(sizes.end(), moved.shape().begin(), moved.shape().end());
  return moved.reshape(sizes);
}

}  // namespace twinrun
