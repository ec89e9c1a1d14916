// Shorthands for throwing Error.
#pragma once

#include <fmt/format.h>

#include "twinrun/error.h"

namespace twinrun {

template <typename... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw Error({.kind = ErrorKind::input, .message = fmt::format(format, std::forward<Args>(args)...)});
}

template <typename... Args>
[[noreturn]] void fail_runtime(fmt::format_string<Args...> format, Args&&... args) {
  throw Error({.kind = ErrorKind::runtime, .message = fmt::format(format, std::forward<Args>(args)...)});
}

}  // namespace twinrun
