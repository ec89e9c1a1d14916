#include "runtime/installation.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <dlfcn.h>

#include "core/environment.h"
#include "core/fail.h"
#include "core/text.h"
#include "runtime/build_paths.h"
#include "runtime/process.h"

namespace twinrun {
namespace {

constexpr double python_timeout_s = 30;

struct Package {
  fs::path python;
  fs::path folder;
};

// The accepted entry that sorts last in natural order. Where names hold versions, that is the newest.
std::optional<fs::path> newest_entry(const fs::path& folder, const std::function<bool(const fs::path&)>& accept) {
  std::optional<fs::path> newest;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (accept(entry.path()) && (!newest || natural_less(newest->string(), entry.path().string())))
      newest = entry.path();
  }
  return newest;
}

// Looking in an environment's folders saves starting its interpreter.
std::optional<Package> package_in(const fs::path& prefix, const std::string& package) {
  std::string folder = package;
  std::ranges::replace(folder, '.', '/');
  const fs::path inside = fs::path("site-packages") / folder;
  const auto versioned = newest_entry(prefix / "lib", [&](const fs::path& path) {
    std::error_code ignored;
    return path.filename().string().starts_with("python3") && fs::exists(path / inside / "__init__.py", ignored);
  });
  if (!versioned) return std::nullopt;
  return Package{prefix / "bin" / "python3", *versioned / inside};
}

std::optional<Package> ask_python(const std::string& python, const std::string& package) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::optional<Package>> answers;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = answers.try_emplace({python, package});
  if (!is_new) return entry->second;
  // The script drops the working folder from sys.path, where a folder of the same name could pass for the package.
  constexpr const char* question =
      "import sys, os, importlib.util as u; sys.path[:] = filter(None, sys.path); "
      "print('', sys.executable, os.path.dirname(u.find_spec(sys.argv[1]).origin), sep='\\x1f', end='')";
  Process process({python, "-c", question, package});
  if (process.wait_for_exit(deadline_in(python_timeout_s)) != 0) return std::nullopt;
  const std::string answer = process.log();
  const size_t second = answer.rfind('\x1f');
  const size_t first = second == 0 || second == answer.npos ? answer.npos : answer.rfind('\x1f', second - 1);
  if (first != answer.npos)
    entry->second = Package{answer.substr(first + 1, second - first - 1), answer.substr(second + 1)};
  return entry->second;
}

// Tries the Python environments in the order that find_python documents. `use` looks inside the package. `use_prefix`
// looks in the environment's root folder, if `use` finds nothing or the package is absent.
std::optional<fs::path> search(const BackendSpec& spec, const std::string& package,
                               const std::function<std::optional<fs::path>(const Package&)>& use,
                               const std::function<std::optional<fs::path>(const fs::path&)>& use_prefix) {
  // The search ends at the first environment that has the package, even if the library is missing there. Going on would
  // silently test another release than the user's.
  const auto take = [&](const Package& found) {
    auto path = use(found);
    if (!path) path = use_prefix(found.python.parent_path().parent_path());
    if (!path)
      fail_runtime("{} holds no C library, as is so with old releases. Name it with version=, or a library with lib=",
                   found.folder.string());
    return path;
  };
  const auto try_python = [&](const std::string& python) {
    const auto found = ask_python(python, package);
    return found ? take(*found) : std::nullopt;
  };
  const auto try_prefix = [&](const std::optional<fs::path>& prefix) -> std::optional<fs::path> {
    if (!prefix || prefix->empty()) return std::nullopt;
    const auto found = package_in(*prefix, package);
    return found ? take(*found) : use_prefix(*prefix);
  };
  if (const auto python = spec.option("python")) return try_python(*python);
  if (const auto caller = from_environment("TWINRUN_PYTHON")) {
    if (auto path = try_python(*caller)) return path;
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (auto path = try_prefix(from_environment(variable))) return path;
  }
  if (auto path = try_python("python3")) return path;
  return try_prefix(fs::path(build_environment));
}

}  // namespace

std::optional<fs::path> library_in(const fs::path& folder, const std::string& stem) {
  return newest_entry(folder, [&](const fs::path& path) { return path.filename().string().starts_with(stem); });
}

fs::path helper_folder() {
  if (const auto folder = from_environment("TWINRUN_LIBEXEC")) return *folder;
  // The helpers are looked for beside libtwinrun.so, if this code is in it, and then beside the program. The paths are
  // resolved only once, because the working folder may change later.
  static const std::vector<fs::path> binaries = [] {
    Dl_info own{};
    const bool is_shared =
        dladdr(&binaries, &own) != 0 && std::string_view(own.dli_fname).find("libtwinrun.so") != std::string::npos;
    return std::vector{resolved(is_shared ? own.dli_fname : "/proc/self/exe"), resolved("/proc/self/exe")};
  }();
  std::error_code ignored;
  for (const fs::path& binary : binaries) {
    fs::path beside = binary.parent_path().parent_path() / "libexec" / "twinrun";
    if (fs::exists(beside / "guard", ignored)) return beside;
  }
  return build_helper_folder;
}

std::optional<fs::path> find_python(const BackendSpec& spec, const std::string& package) {
  return search(
      spec, package, [](const Package& found) { return found.python; }, [](const fs::path&) { return std::nullopt; });
}

std::vector<std::string> interpreters(const BackendSpec& spec) {
  if (const auto python = spec.option("python")) return {*python};
  std::vector<std::string> found;
  const auto add_prefix = [&](const fs::path& prefix) {
    if (!prefix.empty()) found.push_back(prefix / "bin" / "python3");
  };
  if (const auto caller = from_environment("TWINRUN_PYTHON")) found.push_back(*caller);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) add_prefix(from_environment(variable).value_or(""));
  found.emplace_back("python3");
  add_prefix(build_environment);
  return found;
}

std::optional<fs::path> find_library(const BackendSpec& spec, const LibraryPlace& place) {
  if (const auto named = spec.option("lib")) {
    const fs::path path = fs::absolute(*named);
    auto found = fs::is_directory(path) ? library_in(path, place.stem) : path;
    if (!found || !fs::exists(*found))
      fail_runtime("lib={} is neither a library nor a folder that holds {}", *named, place.stem);
    return found;
  }
  return search(
      spec, place.package,
      [&](const Package& found) { return library_in(fs::absolute(found.folder / place.folder), place.stem); },
      [&](const fs::path& prefix) { return library_in(fs::absolute(prefix / "lib"), place.stem); });
}

}  // namespace twinrun
