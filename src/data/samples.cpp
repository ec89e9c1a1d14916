#include "data/samples.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "data/recording.h"
#include "formats/npy.h"
#include "formats/onnx_tensor.h"
#include "formats/picture.h"
#include "formats/polygraphy.h"
#include "formats/raw.h"
#include "formats/safetensors.h"
#include "formats/trtexec.h"

namespace twinrun {
namespace {

constexpr std::string_view known_kinds =
    ".npy, .npz, .pb, .safetensors, .bin, .raw, Polygraphy's or trtexec's .json, and pictures";

using SharedReading = std::shared_ptr<const Reading>;

// The input that a file of bare values feeds: the one with its name, or the only one.
Port port_for(const fs::path& path, const Reading& reading) {
  const auto named = std::ranges::find(reading.ports, path.stem().string(), &Port::name);
  if (named != reading.ports.end()) return *named;
  if (reading.ports.size() > 1) {
    fail_input("{} could feed any of {}. Say which with --inputs NAME={}", path.string(),
               quoted_list(names_of(reading.ports)), path.string());
  }
  return reading.ports.empty() ? Port{} : reading.ports.front();
}

Tensors read_sample_file(const fs::path& path, const Reading& reading) {
  const std::string kind = extension_of(path);
  if (kind == ".npy") return {{"", read_npy(path)}};
  if (kind == ".npz") return read_npz(path);
  if (kind == ".pb") return {{"", read_pb(path).tensor}};
  if (kind == ".safetensors") return read_safetensors(path);
  if (const auto dump = parse_trtexec_name(path)) {
    return {{name_dumped_as(dump->name, names_of(reading.ports)).value_or(dump->name),
             read_raw(path, dump->dtype, dump->shape)}};
  }
  const Port port = port_for(path, reading);
  if (is_picture(path)) return {{"", read_picture(path, reading.pictures, port)}};
  if (!port.axes) fail_input("{} is raw bytes, and its shape is not known; state it with --shape", path.string());
  Shape shape;
  for (const Axis& axis : *port.axes) shape.push_back(axis.size);
  return {{"", read_raw(path, port.dtype.value_or(DType::float32), shape)}};
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  if (error) fail_input("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) { return natural_less(a.native(), b.native()); });
  return entries;
}

fs::path numbered_pb(const fs::path& folder, const Reading& reading, size_t index) {
  return folder / fmt::format("{}_{}.pb", reading.outputs ? "output" : "input", index);
}

// Tensors from ONNX's test layout and from recordings are paired by position, unless they carry all of the model's
// names. Clearing the names selects pairing by position.
Tensors named_only_if_known(Tensors tensors, const Reading& reading) {
  const bool known = std::ranges::all_of(
      reading.ports, [&](const Port& port) { return port.name.empty() || find(tensors, port.name) != nullptr; });
  for (NamedTensor& tensor : tensors) {
    if (!known) tensor.name.clear();
  }
  return tensors;
}

Tensors read_data_set(const fs::path& folder, const Reading& reading) {
  Tensors tensors;
  while (fs::exists(numbered_pb(folder, reading, tensors.size())))
    tensors.push_back(read_pb(numbered_pb(folder, reading, tensors.size())));
  return named_only_if_known(tensors, reading);
}

// Reads a folder as one sample, with a file for each tensor that is named after the tensor.
Tensors read_named_files(const fs::path& folder, const Reading& reading) {
  Tensors tensors;
  for (const fs::path& file : entries_of(folder)) {
    const auto dump = parse_trtexec_name(file);
    if (!holds_one_sample(file) || (dump && dump->is_output != reading.outputs)) continue;
    for (auto& [name, tensor] : read_sample_file(file, reading))
      tensors.push_back({name.empty() ? file.stem().string() : name, tensor});
  }
  return tensors;
}

Samples::Source folder_as_sample(const fs::path& folder, const SharedReading& reading) {
  const auto read = fs::exists(numbered_pb(folder, *reading, 0)) ? read_data_set : read_named_files;
  return {fs::weakly_canonical(folder).filename(), [=] { return read(folder, *reading); }};
}

Samples list_folder(const fs::path& folder, const SharedReading& reading) {
  std::vector<fs::path> entries = entries_of(folder);
  const auto has_file = [&](const Port& port) {
    return std::ranges::any_of(
        entries, [&](const fs::path& entry) { return entry.stem() == port.name && holds_one_sample(entry); });
  };
  const bool named_files = reading->ports.size() > 1 && std::ranges::all_of(reading->ports, has_file);
  const bool dumped =
      std::ranges::any_of(entries, [](const fs::path& entry) { return parse_trtexec_name(entry).has_value(); });
  if (named_files || dumped || fs::exists(numbered_pb(folder, *reading, 0)))
    return {.sources = {folder_as_sample(folder, reading)}};

  const auto is_data_set = [](const fs::path& entry) { return entry.filename().string().starts_with("test_data_set"); };
  if (std::ranges::any_of(entries, is_data_set)) std::erase_if(entries, std::not_fn(is_data_set));
  Samples samples;
  std::vector<std::string> skipped;
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry) && std::ranges::any_of(entries_of(entry), holds_one_sample)) {
      samples.sources.push_back(folder_as_sample(entry, reading));
    } else if (holds_one_sample(entry)) {
      samples.sources.push_back({entry.filename(), [=] { return read_sample_file(entry, *reading); }});
    } else {
      skipped.push_back(entry.filename());
    }
  }
  if (!skipped.empty())
    samples.notes.push_back(fmt::format("Not read as samples in {}: {}.", folder.string(), quoted_list(skipped)));
  return samples;
}

Samples list_polygraphy(const fs::path& path, const Reading& reading) {
  const std::vector<PolygraphyRun> runs = read_polygraphy(path);
  Samples samples;
  if (runs.empty()) return samples;
  const PolygraphyRun& run = reading.last_runner ? runs.back() : runs.front();
  if (runs.size() > 1)
    samples.notes.push_back(
        fmt::format("Of the {} runners in {}, '{}' is read.", runs.size(), path.string(), run.runner));
  for (const Tensors& iteration : run.iterations) {
    samples.sources.push_back({fmt::format("iteration {}", samples.size()), [iteration] { return iteration; }});
  }
  return samples;
}

}  // namespace

bool holds_one_sample(const fs::path& path) {
  const std::string kind = extension_of(path);
  return kind == ".npy" || kind == ".npz" || kind == ".pb" || kind == ".safetensors" || is_raw(path) ||
         is_picture(path);
}

Tensors read_dump(const fs::path& path, DType raw_type) {
  const Reading reading{.outputs = true, .ports = {{.dtype = raw_type, .axes = std::vector<Axis>(1)}}};
  if (!fs::is_directory(path)) return list_samples(path, reading).at(0).tensors;
  std::map<int64_t, NamedTensor> numbered;
  for (const NamedTensor& each : read_named_files(path, reading)) {
    const std::string digits = each.name.substr(std::min(each.name.find_first_of("0123456789"), each.name.size()));
    const auto number = parse_integer(digits.substr(0, digits.find_first_not_of("0123456789")));
    if (!number || !numbered.emplace(*number, each).second) {
      fail_input(
          "the name '{}' in {} does not say when it was computed. Number the files in the order of the run, as in "
          "000_conv1.npy, or save them all in that order with np.savez",
          each.name, path.string());
    }
  }
  if (numbered.empty()) fail_input("{} holds no tensors. The kinds read are {}", path.string(), known_kinds);
  Tensors tensors;
  for (const auto& [number, each] : numbered) tensors.push_back(each);
  return tensors;
}

Samples list_samples(const fs::path& path, const Reading& reading) {
  if (!fs::exists(path)) fail_input("cannot read {}: there is no such file or folder", path.string());
  const auto shared = std::make_shared<const Reading>(reading);
  Samples samples;
  if (is_recording(path)) {
    samples = recorded_samples(path, read_recording(path), reading.outputs ? Recorded::outputs : Recorded::inputs);
    for (Samples::Source& source : samples.sources) {
      source.read = [shared, read = source.read] { return named_only_if_known(read(), *shared); };
    }
  } else if (fs::is_directory(path)) {
    samples = list_folder(path, shared);
  } else if (extension_of(path) == ".json") {
    const auto printed = read_trtexec_json(path);
    samples = printed
                  ? Samples{.sources = {{path.filename(), [printed] { return *printed; }}}, .digits = trtexec_digits}
                  : list_polygraphy(path, reading);
  } else if (holds_one_sample(path)) {
    samples.sources = {{path.filename(), [=] { return read_sample_file(path, *shared); }}};
  } else {
    fail_input("cannot tell what {} holds from its name. The kinds read are {}", path.string(), known_kinds);
  }
  if (samples.size() == 0) fail_input("{} holds no samples. The kinds read are {}", path.string(), known_kinds);
  return samples;
}

}  // namespace twinrun
