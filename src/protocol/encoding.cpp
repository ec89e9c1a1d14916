#include "protocol/encoding.h"

#include <cstring>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "protocol/tensors.h"

namespace twinrun {
namespace {

constexpr std::string_view magic = "TWIN";
constexpr uint32_t longest_json = 256U << 20;

Json exact_texts(const std::vector<std::string>& texts) {
  Json list = Json::array();
  for (const std::string& text : texts) list.push_back(exact_text(text));
  return list;
}

std::vector<std::string> texts_from_json(const Json& list) {
  std::vector<std::string> texts;
  for (const Json& text : list) texts.push_back(text_from_json(text));
  return texts;
}

Json info_to_json(const SessionInfo& info) {
  Json json = {
      {"version", info.version}, {"device", info.device}, {"settings", info.settings}, {"operators", info.operators}};
  if (info.precision) json["precision"] = to_string(*info.precision);
  if (!info.inputs) return json;
  json["inputs"] = Json::array();
  for (const Port& port : *info.inputs) {
    Json entry = {{"name", port.name}};
    if (port.dtype) entry["dtype"] = to_string(*port.dtype);
    if (port.axes) {
      entry["shape"] = Json::array();
      for (const Axis& axis : *port.axes) entry["shape"].push_back(axis.size);
    }
    json["inputs"].push_back(entry);
  }
  return json;
}

SessionInfo info_from_json(const Json& json) {
  SessionInfo info{.version = json.value("version", ""),
                   .device = json.value("device", ""),
                   .precision = parse_precision(json.value("precision", "")),
                   .settings = json.value("settings", std::map<std::string, std::string>{}),
                   .operators = json.value("operators", std::map<std::string, size_t>{})};
  if (!json.contains("inputs")) return info;
  std::vector<Port> ports;
  for (const Json& entry : json["inputs"]) {
    Port port{.name = entry.at("name")};
    if (entry.contains("dtype")) port.dtype = dtype_from_json(entry["dtype"]);
    if (entry.contains("shape")) {
      std::vector<Axis> axes;
      for (const Json& size : entry["shape"]) axes.push_back({.size = size});
      for (size_t i = 0; entry.contains("ranges") && i < axes.size(); ++i) {
        const Json& range = entry["ranges"].at(i);
        if (axes[i].size < 0) axes[i].range = SizeRange{range.at(0), range.at(1), range.at(2)};
      }
      port.axes = axes;
    }
    ports.push_back(port);
  }
  info.inputs = ports;
  return info;
}

}  // namespace

Json fields_of(const Message& message) {
  Json json = {{"protocol", protocol_version},
               {"type", message.type},
               {"text", exact_text(message.text)},
               {"stage", message.stage},
               {"log", message.log},
               {"bad_input", message.bad_input},
               {"options", Json::array()},
               {"input_names", exact_texts(message.input_names)},
               {"output_names", exact_texts(message.output_names)},
               {"info", info_to_json(message.info)},
               {"released", message.released},
               {"reads_repeat", true}};
  for (const auto& [key, value] : message.options) json["options"].push_back(exact_texts({key, value}));
  return json;
}

Encoded encode(const Message& message, bool may_repeat) {
  Json json = fields_of(message);
  Encoded encoded{.memory = put_tensors(message.tensors, may_repeat, json)};
  encoded.json = dump_json(json);
  return encoded;
}

Message message_from(const Json& json) {
  try {
    if (json.at("protocol") != protocol_version) {
      fail_runtime("a message has protocol version {}, and {} was expected", json["protocol"].dump(), protocol_version);
    }
    for (const char* key : {"text", "input_names", "output_names", "info", "tensors", "repeat", "options"}) {
      if (json.contains(key) && holds_float(json[key]))
        fail_runtime("a message has a number in '{}' that is no integer", key);
    }
    Message message{.type = json.at("type"),
                    .text = text_from_json(json.value("text", Json(""))),
                    .stage = json.value("stage", ""),
                    .log = json.value("log", ""),
                    .bad_input = json.value("bad_input", false),
                    .input_names = texts_from_json(json.value("input_names", Json::array())),
                    .output_names = texts_from_json(json.value("output_names", Json::array())),
                    .info = info_from_json(json.value("info", Json::object())),
                    .released = json.value("released", false),
                    .sender_reads_repeat = json.value("reads_repeat", false)};
    for (const Json& option : json.value("options", Json::array())) {
      message.options.emplace_back(text_from_json(option.at(0)), text_from_json(option.at(1)));
    }
    return message;
  } catch (const Json::exception& error) {
    fail_runtime("a message is malformed: {}", error.what());
  }
}

Message decode(const Encoded& encoded, bool any_file) {
  const Json json = parse_json(encoded.json, "a message");
  Message message = message_from(json);
  try {
    message.tensors = map_tensors(json, encoded.memory, any_file);
  } catch (const Json::exception& error) {
    fail_runtime("a message is malformed: {}", error.what());
  }
  return message;
}

std::string framed(const std::string& json) {
  const auto length = static_cast<uint32_t>(json.size());
  return std::string(magic).append(reinterpret_cast<const char*>(&length), sizeof length).append(json);
}

size_t framed_length(const FramePrefix& prefix) {
  uint32_t length = 0;
  std::memcpy(&length, prefix.data() + magic.size(), sizeof length);
  const std::string_view start(prefix.data(), prefix.size());
  if (!start.starts_with(magic) || length > longest_json)
    fail_runtime("the bytes {:?} came in place of a message", start);
  return length;
}

}  // namespace twinrun
