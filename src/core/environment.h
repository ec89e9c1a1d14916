// Reads environment variables.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace twinrun {

// An empty variable counts as unset.
inline std::optional<std::string> from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace twinrun
