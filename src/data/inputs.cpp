#include "data/inputs.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"
#include "data/binding.h"
#include "data/layout.h"
#include "data/seeded.h"

namespace twinrun {
namespace {

Port& port_named(std::vector<Port>& ports, const std::string& name, bool declared, std::string_view flag) {
  if (name.empty() && ports.size() == 1) return ports.front();
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return *found;
  if (!declared) return ports.emplace_back(Port{.name = name});
  fail_input("{} names {}, and the model's inputs are {}", flag, name.empty() ? "no input" : "'" + name + "'",
             quoted_list(names_of(ports)));
}

bool set_named_axis(std::vector<Port>& ports, const std::string& name, const Shape& shape) {
  bool found = false;
  for (Port& port : ports) {
    for (size_t i = 0; port.axes && i < port.axes->size(); ++i) {
      if (shape.size() != 1 || name.empty() || (*port.axes)[i].name != name) continue;
      (*port.axes)[i].size = shape[0];
      found = true;
    }
  }
  return found;
}

// The model's inputs, with --shape and --dtype applied. If the model declares no inputs, those flags define them.
std::vector<Port> stated_ports(const Signature* signature, const InputOptions& options) {
  const bool declared = signature != nullptr;
  std::vector<Port> ports = declared ? signature->ports : std::vector<Port>{};
  for (const auto& [name, shape] : options.shapes) {
    if (set_named_axis(ports, name, shape)) continue;
    Port& port = port_named(ports, name, declared, "--shape");
    const std::vector<Axis> before = port.axes.value_or(std::vector<Axis>(shape.size()));
    if (!std::ranges::equal(shape, before,
                            [](int64_t size, const Axis& axis) { return axis.size < 0 || axis.size == size; })) {
      fail_input("--shape gives {} to input '{}', which takes {}", shape_text(shape), port.name, type_text(port));
    }
    std::vector<Axis> axes = before;
    for (size_t i = 0; i < shape.size(); ++i) axes[i].size = shape[i];
    port.axes = axes;
    for (size_t i = 0; i < shape.size(); ++i) set_named_axis(ports, before[i].name, {shape[i]});
  }
  for (const auto& [name, dtype] : options.dtypes) {
    Port& port = port_named(ports, name, declared, "--dtype");
    if (port.dtype.value_or(dtype) != dtype)
      fail_input("--dtype gives {} to input '{}', which takes {}", to_string(dtype), port.name, type_text(port));
    port.dtype = dtype;
  }
  for (const Port& port : ports) {
    if (!port.unsupported_type.empty())
      fail_input("input '{}' has type {}; the types taken are {}", port.name, port.unsupported_type, supported_types);
  }
  return ports;
}

void append(Samples& all, const Samples& more) {
  all.sources.insert(all.sources.end(), more.sources.begin(), more.sources.end());
  all.notes.insert(all.notes.end(), more.notes.begin(), more.notes.end());
}

Samples samples_at(const InputPath& given, const Reading& reading) {
  if (!given.read) return list_samples(given.path, reading);
  return {.sources = {{given.path.filename(), std::bind_front(given.read, reading.ports)}},
          .notes = given.note.empty() ? std::vector<std::string>() : std::vector{given.note}};
}

Tensor only_tensor(const Sample& sample, const std::string& name) {
  if (const Tensor* named = find(sample.tensors, name)) return *named;
  if (sample.tensors.size() != 1)
    fail_input("{} holds {}, and none is '{}'", sample.name, counted(sample.tensors.size(), "tensor"), name);
  return sample.tensors.front().tensor;
}

// Builds samples from one --inputs NAME=PATH for each input. A path that holds a single sample is repeated to go with
// every sample of the others.
Samples zip_named_paths(const InputOptions& options, std::vector<Port> ports, bool declared) {
  auto lists = std::make_shared<std::vector<std::pair<std::string, Samples>>>();
  Samples zipped;
  size_t longest = 0;
  for (const InputPath& given : options.paths) {
    const std::string& name = given.name;
    if (name.empty())
      fail_input("--inputs {} names no input, and another --inputs does. Write NAME=PATH for all or for none",
                 given.path.string());
    lists->emplace_back(name, samples_at(given, {.ports = {port_named(ports, name, declared, "--inputs")},
                                                 .pictures = options.pictures}));
    append(zipped, {.notes = lists->back().second.notes});
    if (lists->back().second.size() > (*lists)[longest].second.size()) longest = lists->size() - 1;
  }
  const Samples& leading = (*lists)[longest].second;
  for (const auto& [name, samples] : *lists) {
    if (samples.size() != 1 && samples.size() != leading.size()) {
      fail_input("input '{}' has {} samples, and '{}' has {}", name, samples.size(), (*lists)[longest].first,
                 leading.size());
    }
  }
  for (size_t i = 0; i < leading.size(); ++i) {
    zipped.sources.push_back({leading.sources[i].name, [lists, i] {
                                Tensors tensors;
                                for (const auto& [name, samples] : *lists)
                                  tensors.push_back(
                                      {name, only_tensor(samples.at(std::min(i, samples.size() - 1)), name)});
                                return tensors;
                              }});
  }
  return zipped;
}

Samples given_samples(const InputOptions& options, const std::vector<Port>& ports, bool declared) {
  if (std::ranges::any_of(options.paths, [](const InputPath& path) { return !path.name.empty(); }))
    return zip_named_paths(options, ports, declared);
  Samples samples;
  for (const InputPath& path : options.paths)
    append(samples, samples_at(path, {.ports = ports, .pictures = options.pictures}));
  for (const Tensors& tensors : options.samples) {
    samples.sources.push_back({fmt::format("sample {}", samples.size()), [tensors] { return tensors; }});
  }
  return samples;
}

Samples seeded_samples(const InputOptions& options, const std::vector<Port>& dynamic_ports, const Signature* signature,
                       uint64_t seed) {
  if (signature == nullptr && dynamic_ports.empty()) {
    fail_input("the model does not declare its inputs. Give --inputs, or state them with --shape [NAME=]1x3x224x224");
  }
  if (options.seeded_samples == 0) fail_input("there is nothing to compare on 0 samples");
  const std::vector<Port> ports = with_default_sizes(dynamic_ports);
  const auto model = signature != nullptr ? signature->model : std::nullopt;
  Samples samples{.seeded = true,
                  .notes = {"The inputs are seeded random values. Real data, given with --inputs, tests more."}};
  for (size_t i = 0; i < ports.size(); ++i) {
    if (type_text(ports[i]) == type_text(dynamic_ports[i])) continue;
    samples.notes.push_back(fmt::format("Input '{}' {} was made as {}; --shape sets other sizes.", ports[i].name,
                                        type_text(dynamic_ports[i]), type_text(ports[i])));
  }
  for (size_t i = 0; i < (ports.empty() ? 1 : options.seeded_samples); ++i) {
    samples.sources.push_back({fmt::format("seeded {}", i), [=] { return seeded_sample(ports, model, seed, i); }});
  }
  return samples;
}

// Adds the --fill inputs to a sample, and binds it to the declared inputs if there are any.
Tensors complete(Sample sample, const Tensors& fills, const std::optional<std::vector<Port>>& declared) {
  if (declared && !fills.empty()) {
    // Unnamed tensors go, in order, to the inputs that are not filled.
    std::vector<Port> rest = *declared;
    std::erase_if(rest, [&](const Port& port) { return find(fills, port.name) != nullptr; });
    sample.tensors = bind_sample(sample, rest);
  }
  sample.tensors.insert(sample.tensors.end(), fills.begin(), fills.end());
  if (declared) return bind_sample(sample, *declared);
  for (size_t i = 0; i < sample.tensors.size(); ++i) {
    if (sample.tensors[i].name.empty()) sample.tensors[i].name = fmt::format("input_{}", i);
  }
  return sample.tensors;
}

Samples open_for(const InputOptions& options, const Signature* signature, uint64_t seed) {
  const bool declared = signature != nullptr;
  std::vector<Port> ports = stated_ports(signature, options);
  Tensors fills;
  for (const auto& [name, value] : options.fills) {
    const Port port = port_named(ports, name, declared, "--fill");
    fills.push_back({port.name, filled(with_default_sizes({port}).front(), value)});
  }
  std::erase_if(ports, [&](const Port& port) { return find(fills, port.name) != nullptr; });
  const bool given = !options.paths.empty() || !options.samples.empty();
  Samples samples = given ? given_samples(options, ports, declared) : seeded_samples(options, ports, signature, seed);

  const Sample first = samples.at(0);
  const auto wanted = declared ? std::optional(signature->ports) : std::nullopt;
  const Tensors taken = complete(first, fills, wanted);
  std::vector<std::string> unused = names_of(first.tensors);
  std::erase_if(unused, [&](const std::string& name) { return name.empty() || find(taken, name) != nullptr; });
  if (!unused.empty())
    samples.notes.push_back(fmt::format("The model takes no input named {}; not used.", quoted_list(unused)));
  for (const Port& port : given && !options.shapes.empty() ? ports : std::vector<Port>()) {
    const Tensor* tensor = find(taken, port.name);
    const auto has_size = [](int64_t size, const Axis& axis) { return axis.size < 0 || axis.size == size; };
    if (tensor != nullptr && port.axes && !std::ranges::equal(tensor->shape(), *port.axes, has_size))
      samples.notes.push_back(
          fmt::format("--shape resizes no given sample, so input '{}' is {}.", port.name, type_text(*tensor)));
  }
  const auto shared = std::make_shared<const std::pair<Tensors, std::optional<std::vector<Port>>>>(fills, wanted);
  for (Samples::Source& source : samples.sources) {
    source.read = [shared, unbound = source] {
      return complete({unbound.name, unbound.read()}, shared->first, shared->second);
    };
  }
  return samples;
}

size_t count_dynamic_axes(const Signature& signature) {
  // An input of unknown rank counts as having more dynamic axes than any real tensor.
  constexpr size_t unknown_rank_axes = 100;
  size_t count = 0;
  for (const Port& port : signature.ports) {
    count +=
        port.axes
            ? static_cast<size_t>(std::ranges::count_if(*port.axes, [](const Axis& axis) { return axis.size < 0; }))
            : unknown_rank_axes;
  }
  return count;
}

// A sample must suit every side, so the dynamic axes of one take the ranges that another gives to them. Inputs are
// paired by name, or else by position.
void take_ranges(std::vector<Port>& ports, const std::vector<Port>& others) {
  for (size_t i = 0; i < ports.size(); ++i) {
    auto other = std::ranges::find(others, ports[i].name, &Port::name);
    if (other == others.end() && others.size() == ports.size()) other = others.begin() + static_cast<ptrdiff_t>(i);
    auto& axes = ports[i].axes;
    if (other == others.end() || !axes || !other->axes || other->axes->size() != axes->size()) continue;
    for (size_t axis = 0; axis < axes->size(); ++axis) {
      if (!(*axes)[axis].range) (*axes)[axis].range = (*other->axes)[axis].range;
    }
  }
}

}  // namespace

Samples open_inputs(const InputOptions& options, const std::vector<Signature>& signatures, uint64_t seed) {
  if (signatures.empty()) return open_for(options, nullptr, seed);
  // Signatures with fewer dynamic axes are tried first, because seeded inputs and resized pictures must fit the
  // stricter model. On a tie, a signature with a graph goes first, as the graph tells which values are valid.
  std::vector<Signature> ordered = signatures;
  for (Signature& each : ordered) {
    for (const Signature& other : signatures) take_ranges(each.ports, other.ports);
  }
  std::ranges::stable_sort(ordered, {},
                           [](const Signature& each) { return std::pair(count_dynamic_axes(each), !each.model); });
  std::vector<std::optional<Signature>> tried(ordered.begin(), ordered.end());
  for (const Signature& each : ordered) {
    if (each.is_converted) tried.emplace_back(Signature{with_channels_first(each.ports)});
  }
  if (std::ranges::all_of(ordered, &Signature::is_converted)) tried.emplace_back();
  for (const auto& signature : tried) {
    try {
      return open_for(options, signature ? &*signature : nullptr, seed);
    } catch (const Error&) {
      continue;  // If no signature fits, the call below throws the first side's error.
    }
  }
  return open_for(options, &signatures.front(), seed);
}

}  // namespace twinrun
