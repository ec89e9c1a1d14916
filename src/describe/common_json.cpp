#include "describe/common_json.h"

#include <nlohmann/json.hpp>

#include "core/url.h"

namespace twinrun {

Json json_of(const Provenance& provenance) {
  Json files = Json::array();
  for (const auto& [path, sha256] : provenance.files) files.push_back({{"path", path}, {"sha256", sha256}});
  std::vector<std::string> command = provenance.command;
  std::map<std::string, std::string> settings = provenance.settings;
  for (std::string& word : command) word = without_secrets(word);
  for (auto& [key, value] : settings) value = without_secrets(value);
  return {{"version", provenance.version},
          {"created", provenance.created},
          {"system", provenance.system},
          {"cpu", provenance.cpu},
          {"command", command},
          {"seed", provenance.seed},
          {"files", files},
          {"settings", settings}};
}

Provenance provenance_from_json(const Json& json) {
  Provenance provenance{.version = json.at("version"),
                        .created = json.at("created"),
                        .system = json.at("system"),
                        .cpu = json.at("cpu"),
                        .command = json.at("command"),
                        .seed = json.at("seed"),
                        .settings = json.at("settings")};
  for (const Json& file : json.at("files")) provenance.files.push_back({file.at("path"), file.at("sha256")});
  return provenance;
}

Json json_of(const BackendReport& backend) {
  return {
      {"name", backend.name},        {"backend", backend.backend},
      {"model", backend.model},      {"version", backend.version},
      {"device", backend.device},    {"precision", backend.precision ? Json(to_string(*backend.precision)) : Json()},
      {"settings", backend.settings}};
}

BackendReport backend_from_json(const Json& json) {
  const Json& precision = json.at("precision");
  return {.name = json.at("name"),
          .backend = json.at("backend"),
          .model = json.at("model"),
          .version = json.at("version"),
          .device = json.at("device"),
          .precision = precision.is_null() ? std::nullopt : parse_precision(precision.get<std::string>()),
          .settings = json.at("settings")};
}

Json json_of(const Failure& failure) {
  return {{"kind", failure.kind == ErrorKind::input ? "input" : "runtime"},
          {"message", failure.message},
          {"backend", failure.backend},
          {"stage", failure.stage},
          {"node", failure.node},
          {"log", failure.log},
          {"how", failure.how}};
}

Failure failure_from_json(const Json& json) {
  return {json.at("kind") == "input" ? ErrorKind::input : ErrorKind::runtime,
          json.at("message"),
          json.at("backend"),
          json.at("stage"),
          json.at("node"),
          json.at("log"),
          json.value("how", "")};
}

Json json_of(const Shard& shard) {
  return {{"index", shard.index}, {"count", shard.count}, {"fingerprint", shard.fingerprint}};
}

Shard shard_from_json(const Json& json) { return {json.at("index"), json.at("count"), json.at("fingerprint")}; }

std::optional<Verdict> verdict_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  for (const Verdict verdict : {Verdict::match, Verdict::inconclusive, Verdict::mismatch}) {
    if (json.get<std::string>() == to_string(verdict)) return verdict;
  }
  return Verdict::error;
}

Json json_of(const Cause& cause) {
  return {{"kind", cause.kind},
          {"evidence", cause.evidence},
          {"advice", cause.advice},
          {"outputs", cause.outputs},
          {"node", cause.node}};
}

Json json_of(const Port& port) {
  Json json = {{"name", port.name}, {"dtype", nullptr}, {"shape", nullptr}};
  if (port.dtype) json["dtype"] = to_string(*port.dtype);
  if (!port.unsupported_type.empty()) json["dtype"] = port.unsupported_type;
  if (!port.axes) return json;
  json["shape"] = Json::array();
  for (const Axis& axis : *port.axes)
    json["shape"].push_back(axis.size >= 0 || axis.name.empty() ? Json(axis.size) : Json(axis.name));
  return json;
}

}  // namespace twinrun
