#include "data/recording.h"

#include <array>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "describe/common_json.h"
#include "formats/safetensors.h"

namespace twinrun {
namespace {

constexpr const char* index_file = "recording.json";
constexpr const char* format_name = "twinrun.recording";

fs::path sample_folder(const fs::path& folder, size_t sample) { return folder / fmt::format("{:06}", sample); }

fs::path part_file(const fs::path& folder, size_t sample, Recorded part) {
  constexpr std::array names = {"inputs.safetensors", "outputs.safetensors", "full_precision.safetensors"};
  return sample_folder(folder, sample) / names[static_cast<size_t>(part)];
}

Precision precision_from_json(const Json& value) {
  const auto precision = parse_precision(value.get<std::string>());
  if (!precision) fail_input("a recording names the unknown precision {}", value.dump());
  return *precision;
}

template <typename Read>
auto read_json(const fs::path& path, Read read) {
  const Json json = parse_json(read_file(path), path.string());
  try {
    return read(json);
  } catch (const Json::exception& error) {
    fail_input("{} is damaged: {}. Record the run again", path.string(), error.what());
  }
}

double size_from_json(const Json& value) {
  const auto size = value.get<double>();
  if (size < 0) fail_input("a recording holds the negative noise {}", size);
  return size;
}

}  // namespace

bool is_recording(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path / index_file, ignored);
}

Recording read_recording(const fs::path& folder) {
  return read_json(folder / index_file, [&](const Json& json) {
    if (json.at("format") != format_name) fail_input("{} is not a twinrun recording", folder.string());
    if (json.at("version").get<int>() > recording_version) {
      fail_input("{} is a recording of format version {}, and this twinrun reads up to {}. Upgrade twinrun",
                 folder.string(), json["version"].dump(), recording_version);
    }
    Recording recording{.backend = backend_from_json(json.at("backend")),
                        .model_precision = precision_from_json(json.at("model_precision")),
                        .weight_precision = precision_from_json(json.at("weight_precision")),
                        .quantized = json.at("quantized"),
                        .seeded_inputs = json.at("seeded_inputs"),
                        .precision_asked = json.at("precision_asked"),
                        .provenance = provenance_from_json(json.at("provenance"))};
    if (!json.at("full_precision").is_null()) recording.full_precision = backend_from_json(json["full_precision"]);
    for (const Json& precision : json.at("noise")) recording.noise.push_back(precision_from_json(precision));
    for (const Json& sample : json.at("samples"))
      recording.samples.push_back({sample.at("name"), sample.at("inputs_sha256")});
    return recording;
  });
}

void write_recording(const fs::path& folder, const Recording& recording) {
  Json json = {{"format", format_name},
               {"version", recording_version},
               {"backend", json_of(recording.backend)},
               {"model_precision", to_string(recording.model_precision)},
               {"weight_precision", to_string(recording.weight_precision)},
               {"quantized", recording.quantized},
               {"seeded_inputs", recording.seeded_inputs},
               {"precision_asked", recording.precision_asked},
               {"full_precision", recording.full_precision ? json_of(*recording.full_precision) : Json()},
               {"noise", Json::array()},
               {"provenance", json_of(recording.provenance)},
               {"samples", Json::array()}};
  for (const Precision precision : recording.noise) json["noise"].push_back(to_string(precision));
  for (const auto& [name, digest] : recording.samples)
    json["samples"].push_back({{"name", name}, {"inputs_sha256", digest}});
  write_file(folder / index_file, dump_json(json, 1) + "\n");
}

Samples recorded_samples(const fs::path& folder, const Recording& recording, Recorded part) {
  Samples samples;
  for (const RecordedSample& sample : recording.samples) {
    samples.sources.push_back(
        {sample.name, [file = part_file(folder, samples.size(), part)] { return read_safetensors(file); }});
  }
  return samples;
}

void write_recorded(const fs::path& folder, size_t sample, Recorded part, const Tensors& tensors) {
  fs::create_directories(sample_folder(folder, sample));
  write_safetensors(part_file(folder, sample, part), tensors);
}

RecordedNoise read_recorded_noise(const fs::path& folder, size_t sample) {
  return read_json(sample_folder(folder, sample) / "noise.json", [](const Json& json) {
    RecordedNoise noise;
    for (const auto& [precision, outputs] : json.items()) {
      for (const auto& [output, entry] : outputs.items()) {
        ErrorProfile& profile = noise[precision_from_json(precision)][output];
        profile.median = size_from_json(entry.at("median"));
        for (const Json& band : entry.at("bands"))
          profile.bands.push_back({band.at(0), size_from_json(band.at(1)), size_from_json(band.at(2))});
      }
    }
    return noise;
  });
}

RecordedYardsticks read_recorded_yardsticks(const fs::path& folder, size_t sample) {
  const fs::path path = sample_folder(folder, sample) / "yardstick.json";
  if (!fs::exists(path)) return {};
  return read_json(path, [](const Json& json) {
    RecordedYardsticks yardsticks;
    for (const auto& [conversion, outputs] : json.items()) {
      for (const auto& [output, parts] : outputs.items()) {
        for (const Json& part : parts)
          yardsticks[conversion][output].push_back(
              {std::pow(size_from_json(part.at(0)), 2), size_from_json(part.at(1))});
      }
    }
    return yardsticks;
  });
}

void write_recorded_yardsticks(const fs::path& folder, size_t sample, const RecordedYardsticks& yardsticks) {
  Json json = Json::object();
  for (const auto& [conversion, outputs] : yardsticks) {
    for (const auto& [output, parts] : outputs) {
      for (const Deviation& part : parts) json[conversion][output].push_back({std::sqrt(part.squares), part.peak});
    }
  }
  write_file(sample_folder(folder, sample) / "yardstick.json", dump_json(json));
}

void write_recorded_noise(const fs::path& folder, size_t sample, const RecordedNoise& noise) {
  Json json = Json::object();
  for (const auto& [precision, outputs] : noise) {
    for (const auto& [output, profile] : outputs) {
      Json bands = Json::array();
      for (const Band& band : profile.bands) bands.push_back({band.level, band.l2, band.peak});
      json[to_string(precision)][output] = {{"median", profile.median}, {"bands", bands}};
    }
  }
  write_file(sample_folder(folder, sample) / "noise.json", dump_json(json));
}

}  // namespace twinrun
