// Where twinrun's own helpers are, and where the user's runtimes are.
#pragma once

#include <optional>

#include "core/file.h"
#include "twinrun/backend.h"

namespace twinrun {

// The folder of the workers and the guard. TWINRUN_LIBEXEC overrides it.
fs::path helper_folder();

// The interpreter that can import `package`: the one that python= names, else TWINRUN_PYTHON, else the active
// environment's, else the one on PATH, else that of the environment twinrun was built in.
std::optional<fs::path> find_python(const BackendSpec& spec, const std::string& package);

struct LibraryPlace {
  std::string package;  // The Python package that ships it.
  std::string folder;   // Inside that package.
  std::string stem;     // As in "libonnxruntime.so"; a version may follow.
};

// An absolute path: the one that lib= names, else from the same environments in the same order.
std::optional<fs::path> find_library(const BackendSpec& spec, const LibraryPlace& place);

}  // namespace twinrun
