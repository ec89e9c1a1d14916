// Reads the calls that the hooks and the marks have recorded, and gives tensors for a later run to use in their place.
// docs/apps.md describes the files.
#pragma once

#include <array>
#include <memory>
#include <set>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// Indexes the arrays that have something for a call's inputs and for its outputs.
enum Flow : size_t { inward, outward };

// One call of a program into a runtime. Its tensors stay on disk.
struct WatchedCall {
  fs::path folder;
  size_t run = 0;     // The program's run that made it, from 0.
  size_t number = 0;  // Within that run.
  std::string input;  // The name of the file that the run was given. Empty if it was given all.
  std::string runtime;
  std::string network;  // It tells the networks of one runtime apart.
  fs::path model;       // Empty if the model is no file.
  fs::path library;     // One of these two, if it is known, leads to the very runtime that ran it.
  fs::path python;
  std::optional<Precision> precision;  // Of outputs that were recorded in a wider type than they have.
  bool is_part = false;                // A PyTorch module that was called by the forward() of another.
  std::array<std::vector<std::string>, 2> names;
  std::vector<std::string> unread;  // Tensors that lie on a device, or have a type that is not known.
  std::string key;                  // What a later run knows it by.
  std::string given;                // The folder of tensors that it found.
  std::array<size_t, 2> taken{};    // How many of those it used.

  Tensors tensors(Flow flow) const;
  // The model's file name, or else what the network is called.
  std::string title() const;
};

using WatchedCalls = std::vector<std::shared_ptr<const WatchedCall>>;

// Those of one run that gave outputs, in the order in which they began. `like` has the fields that they share.
std::vector<WatchedCall> read_calls(const fs::path& run_folder, const WatchedCall& like);

// The calls of each network, in the order of their first calls.
std::vector<WatchedCalls> by_network(const WatchedCalls& calls);

// Has the call that is known as `name` use the tensor in place of its own at that index, whose shape is `own`.
void give_tensor(const fs::path& run_folder, const std::string& name, Flow flow, size_t index, const Tensor& tensor,
                 const Shape& own);

}  // namespace twinrun
