// Finds twinrun's helper programs and the user's runtimes on this machine.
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

// Those interpreters, in that order, whatever they can import. Some may not exist.
std::vector<std::string> interpreters(const BackendSpec& spec);

// Where a runtime's shared library lies inside a Python installation.
struct LibraryPlace {
  std::string package;  // The Python package that ships the library.
  std::string folder;   // The library's folder inside that package.
  std::string stem;     // The start of its file name, as in "libonnxruntime.so". A version may follow.
};

// The newest file in the folder whose name starts with `stem`.
std::optional<fs::path> library_in(const fs::path& folder, const std::string& stem);

// The library's absolute path. It is the one that lib= names, or else it is searched for in find_python's order.
std::optional<fs::path> find_library(const BackendSpec& spec, const LibraryPlace& place);

}  // namespace twinrun
