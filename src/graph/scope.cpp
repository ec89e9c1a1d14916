#include "graph/scope.h"

#include <vector>

namespace twinrun::graph {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

}  // namespace

std::string scope_from_name(std::string_view name) {
  if (!name.starts_with('/')) return "";
  const std::vector<std::string_view> parts = split(name.substr(1), '/');
  std::string scope;
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    // A numbered child repeats its parent: "layer3", then "layer3.2".
    const bool repeats = i > 0 && parts[i].starts_with(std::string(parts[i - 1]) + ".");
    if (!repeats && i > 0) scope += '.';
    scope += parts[i].substr(repeats ? parts[i - 1].size() : 0);
  }
  return scope;
}

std::string scope_from_metadata(std::string_view list) {
  // Every second part lies between quotes. The last of them names the call, and the one before it the module.
  const std::vector<std::string_view> parts = split(list, '\'');
  return parts.size() < 5 ? "" : std::string(parts[parts.size() - 4]);
}

}  // namespace twinrun::graph
