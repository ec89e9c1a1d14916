#include "apps/exchange.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// What one call of the host is to get: a partner for each row of it.
struct Gift {
  std::shared_ptr<const WatchedCall> call;
  std::array<std::vector<PortPair>, 2> ports;
  std::map<size_t, CallPart> partners;

  std::vector<std::pair<fs::path, std::optional<size_t>>> sources() const {
    std::vector<std::pair<fs::path, std::optional<size_t>>> found;
    for (const auto& [row, part] : partners) found.emplace_back(part.call->folder, part.row);
    return found;
  }
};

std::vector<Gift> gifts_for(const PairedCalls& paired, size_t host) {
  std::map<const WatchedCall*, Gift> gifts;
  for (const NetworkPair& network : paired.networks) {
    for (const CallPair& pair : network.calls) {
      Gift& gift = gifts.try_emplace(pair[host].call.get(), pair[host].call, network.ports).first->second;
      gift.partners[pair[host].row.value_or(SIZE_MAX)] = pair[1 - host];
    }
  }
  std::vector<Gift> all;
  for (auto& entry : gifts) all.push_back(std::move(entry.second));
  return all;
}

// The tensors that take the place of the host's, by their indexes. Rows without a partner stay as they are.
std::map<size_t, Tensor> tensors_of(const Gift& gift, size_t host, Flow flow, const Tensors& own) {
  std::map<size_t, Tensor> given;
  for (const auto& [row, part] : gift.partners) {
    const Tensors others = part.tensors(flow);
    for (const PortPair& ports : gift.ports[flow]) {
      if (ports[host] >= own.size() || ports[1 - host] >= others.size()) continue;
      const Tensor& whole = own[ports[host]].tensor;
      const Tensor like = row == SIZE_MAX ? whole : rows_of(whole, row, 1);
      const Tensor tensor = astype(laid_out_as(others[ports[1 - host]].tensor, like.shape()), like.dtype());
      if (row == SIZE_MAX) {
        given[ports[host]] = tensor;
      } else if (tensor.shape() == like.shape() &&
                 (&part == &gift.partners.begin()->second || given.contains(ports[host]))) {
        Tensor& batch = given.try_emplace(ports[host], copy(whole)).first->second;
        std::copy_n(tensor.data(), tensor.nbytes(), batch.mutable_data() + row * tensor.nbytes());
      } else {
        given.erase(ports[host]);
      }
    }
  }
  return given;
}

// Repeats the host's runs until each call has had the tensors of the call that it is then paired with.
class Exchanger {
 public:
  Exchanger(const AppSides& sides, size_t host, bool with_outputs) : sides_(sides), with_outputs_(with_outputs) {
    result_.host = host;
  }

  Exchange run(const PairedCalls& paired, const fs::path& folder) {
    const size_t host = result_.host;
    result_.paired = paired;
    for (int round = 0; round < policy::most_substitution_runs; ++round) {
      if (!plan()) return result_;
      try {
        result_.watched = sides_[host].program->run(folder / fmt::format("{}-{}", host, round),
                                                    [&](size_t run, const fs::path& place) { give(run, place); });
      } catch (const Error& error) {
        if (error.failure().kind == ErrorKind::input) throw;
        result_.is_taken = {};
        result_.obstacle =
            "with the other's tensors, " + error.failure().message.substr(0, error.failure().message.rfind(". "));
        return result_;
      }
      result_.paired =
          host == 0 ? pair_calls(result_.watched, sides_[1].watched) : pair_calls(sides_[0].watched, result_.watched);
      if (check()) break;
    }
    return result_;
  }

 private:
  using Place = std::pair<size_t, std::string>;  // A run, and the name that a call is known by in it.

  // Returns whether the plan has changed.
  bool plan() {
    const std::vector<Gift> gifts = gifts_for(result_.paired, result_.host);
    std::map<Place, size_t> uses;
    for (const Gift& gift : gifts) ++uses[{gift.call->run, gift.call->key}];
    bool has_changed = false;
    for (const Gift& gift : gifts) {
      const Place by_key(gift.call->run, gift.call->key);
      const bool is_unique =
          uses[by_key] == 1 && by_key.second.starts_with("key-") && by_key.second.find('/') == std::string::npos;
      if (!is_unique) has_changed = plan_.erase(by_key) > 0 || has_changed;
      for (const Place& place : {Place(gift.call->run, std::to_string(gift.call->number)), by_key}) {
        if (place == by_key && !is_unique) continue;
        has_changed = has_changed || !plan_.contains(place) || plan_[place].sources() != gift.sources();
        plan_[place] = gift;
      }
    }
    return has_changed;
  }

  void give(size_t run, const fs::path& folder) {
    std::map<const WatchedCall*, std::string> written;
    for (auto entry = plan_.lower_bound({run, ""}); entry != plan_.end() && entry->first.first == run; ++entry) {
      const auto& [place, gift] = *entry;
      if (const auto [first, is_new] = written.try_emplace(gift.call.get(), place.second); !is_new) {
        fs::create_directory_symlink(first->second, folder / "given" / place.second);
        continue;
      }
      fs::create_directories(folder / "given" / place.second);
      for (const Flow flow : {inward, outward}) {
        const Tensors own = flow == inward || with_outputs_ ? gift.call->tensors(flow) : Tensors();
        for (const auto& [index, tensor] : tensors_of(gift, result_.host, flow, own)) {
          give_tensor(folder, place.second, flow, index, tensor, own[index].tensor.shape());
          result_.has_resized = result_.has_resized || tensor.shape() != own[index].tensor.shape();
        }
      }
    }
  }

  // Returns whether each call got what was meant for it, whether or not it could take that.
  bool check() {
    const std::vector<Gift> gifts = gifts_for(result_.paired, result_.host);
    result_.is_taken = {!gifts.empty(), !gifts.empty() && with_outputs_};
    result_.obstacle = "a program cannot take the other's tensors, which have other shapes";
    for (const Gift& gift : gifts) {
      const auto used = plan_.find({gift.call->run, gift.call->given});
      if (used == plan_.end() || used->second.sources() != gift.sources()) {
        result_.is_taken = {};
        result_.obstacle =
            "a program makes other calls in each run, so the other's tensors did not reach the right ones";
        return false;
      }
      for (const Flow flow : {inward, outward})
        result_.is_taken[flow] =
            result_.is_taken[flow] && !gift.ports[flow].empty() && gift.call->taken[flow] >= gift.ports[flow].size();
    }
    return true;
  }

  const AppSides& sides_;
  bool with_outputs_;
  std::map<Place, Gift> plan_;
  Exchange result_;
};

bool have_other_shapes(const PairedCalls& paired) {
  return std::ranges::any_of(paired.networks, [](const NetworkPair& network) {
    return std::ranges::any_of(network.calls, [&](const CallPair& pair) {
      return std::ranges::any_of(network.tensors(pair, inward),
                                 [](const PairedTensor& each) { return each.reference.shape() != each.test.shape(); });
    });
  });
}

}  // namespace

Exchange exchange_tensors(const AppSides& sides, const PairedCalls& paired, const fs::path& folder, bool with_outputs) {
  // An export has fixed sizes more often than its original.
  const size_t first = have_other_shapes(paired) ? 0 : 1;
  Exchange best{.obstacle = "both runs were saved, so neither program can be given the other's tensors"};
  for (const size_t host : {first, 1 - first}) {
    if (!sides[host].program || (best.is_taken[inward] && best.is_taken[outward] == with_outputs)) continue;
    Exchange tried = Exchanger(sides, host, with_outputs).run(paired, folder);
    if (std::ranges::count(tried.is_taken, true) >= std::ranges::count(best.is_taken, true)) best = std::move(tried);
  }
  return best;
}

}  // namespace twinrun
