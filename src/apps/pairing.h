// Pairs two programs' networks, their calls and their ports. The programs may take their inputs in another order, in
// batches of other sizes, and after calls that only warm a runtime up.
#pragma once

#include "watch/program.h"

namespace twinrun {

// A call, or one row of its batch.
struct CallPart {
  std::shared_ptr<const WatchedCall> call;
  std::optional<size_t> row;

  Tensors tensors(Flow flow) const;
};

// Here and below, index 0 is the reference and index 1 the test side.
using CallPair = std::array<CallPart, 2>;
using PortPair = std::array<size_t, 2>;

// A tensor of the reference and its partner, in the reference's layout if that has the same sizes.
struct PairedTensor {
  std::string name;
  Tensor reference;
  Tensor test;
};

struct NetworkPair {
  std::vector<CallPair> calls;                 // There is at least one.
  std::array<std::vector<PortPair>, 2> ports;  // By Flow.

  const WatchedCall& first_call(size_t side) const { return *calls.front()[side].call; }
  std::vector<PairedTensor> tensors(const CallPair& pair, Flow flow) const;
  // Whether each of that side's inputs or outputs has a partner.
  bool pairs_all(size_t side, Flow flow) const { return ports[flow].size() >= first_call(side).names[flow].size(); }
  // The input's name if a side knows it, or else the call's number.
  std::string name_of(const CallPair& pair) const;
};

struct PairedCalls {
  std::vector<NetworkPair> networks;
  std::array<WatchedCalls, 2> lone_networks;  // The first call of each.
  // Of paired networks, the calls that have no partner and that are neither blank nor the repeat of another: those
  // before a run's first paired call, which may warm the runtime up, and the rest.
  std::array<size_t, 2> early_calls{};
  std::array<size_t, 2> lone_calls{};
};

PairedCalls pair_calls(const Watched& reference, const Watched& test);

// The tensor with its axes in the order that gives that shape. If none does, it only gets that shape's layout.
Tensor laid_out_as(const Tensor& tensor, const Shape& shape);

}  // namespace twinrun
