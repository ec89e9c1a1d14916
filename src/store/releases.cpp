#include "store/releases.h"

#include <algorithm>
#include <regex>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "formats/digest.h"
#include "runtime/process.h"
#include "store/cache.h"

namespace twinrun::store {
namespace {

// No file in the working folder may pass for a package.
constexpr const char* prelude = "import sys; sys.path[:] = filter(None, sys.path); ";
constexpr size_t most_said_bytes = 300;

struct Ended {
  bool succeeded = false;
  std::string log;

  std::string last_line() const {
    std::vector<std::string> lines = split(log, "\r\n");
    std::erase(lines, "");
    return lines.empty() ? "nothing" : shortened(lines.back(), most_said_bytes);
  }
};

Ended run_python(std::vector<std::string> command, const std::string& code, const std::vector<std::string>& arguments,
                 const Settings& settings) {
  command.insert(command.end(), {"-c", prelude + code});
  command.insert(command.end(), arguments.begin(), arguments.end());
  Process process(command);
  const auto status = process.wait_for_exit(deadline_in(settings.timeout_s));
  if (!status) fail_runtime("installing or listing a release took over {:g} s. Raise --timeout", settings.timeout_s);
  return {status == 0, process.log()};
}

Ended run_pip(const fs::path& python, std::vector<std::string> arguments, const Settings& settings) {
  // Building from source would run the package's code, for an hour.
  arguments.insert(arguments.end(), {"--only-binary", ":all:", "--no-input", "--disable-pip-version-check"});
  return run_python({python}, "import runpy; runpy.run_module('pip', run_name='__main__', alter_sys=True)", arguments,
                    settings);
}

fs::path python_with_pip(const BackendSpec& spec) {
  const auto python = find_python(spec, "pip");
  if (!python)
    fail_runtime("other releases of {} are installed by pip, and no Python with pip was found. Name one with python=",
                 spec.name);
  return *python;
}

std::vector<std::string> requirements_of(const BuiltIn& built_in, const std::string& version) {
  std::vector<std::string> requirements = built_in.distributions;
  for (std::string& each : requirements) each += "==" + version;
  return requirements;
}

[[noreturn]] void fail_to_install(const BackendSpec& spec, const std::string& version, const Ended& pip,
                                  const Settings& settings) {
  const std::vector<std::string> known = list_releases(spec, settings);
  if (std::ranges::count(known, version) == 0)
    fail_input("pip finds no wheel of {} {} for this Python. It has {}", spec.name, version, join(known, ", "));
  throw Error({.kind = ErrorKind::runtime,
               .message = fmt::format("pip could not install {} {}: {}", spec.name, version, pip.last_line()),
               .log = pip.log});
}

void fill(const Release& release, const BackendSpec& spec, const std::string& version, const Settings& settings) {
  const BuiltIn& built_in = *find_built_in(spec.name);
  if (settings.offline)
    fail_runtime("{} {} is not in the cache, and --offline forbids fetching it. Run once without that flag", spec.name,
                 version);
  report_progress(settings.progress, fmt::format("Installing {} {}", spec.name, version));
  // The user's own packages mostly do for its needs, and are far larger than it. Old wheels were built for NumPy 1.
  Ended imported;
  for (const char* more : {"--no-deps", "numpy", "numpy<2"}) {
    fs::remove_all(release.folder);
    std::vector<std::string> arguments = {"install", "--quiet", "--no-user", "--target", release.folder, more};
    std::ranges::copy(requirements_of(built_in, version), std::back_inserter(arguments));
    const Ended pip = run_pip(release.python, arguments, settings);
    if (!pip.succeeded && imported.log.empty()) fail_to_install(spec, version, pip, settings);
    if (!pip.succeeded) continue;
    if (release.library(built_in)) return;
    imported = run_python(release.python_command(), "import numpy, " + built_in.place.package, {}, settings);
    if (imported.succeeded) return;
    if (imported.log.empty()) imported.log = "it crashed";
  }
  throw Error(
      {.kind = ErrorKind::runtime,
       .message = fmt::format("{} {} installs, and cannot be imported: {}", spec.name, version, imported.last_line()),
       .log = imported.log});
}

}  // namespace

std::vector<std::string> list_releases(const BackendSpec& spec, const Settings& settings) {
  const std::string& name = find_built_in(spec.name)->distributions.front();
  if (settings.offline) fail_runtime("the releases of {} cannot be listed with --offline", name);
  const Ended pip = run_pip(python_with_pip(spec), {"index", "versions", name}, settings);
  constexpr std::string_view start = "Available versions: ";
  const size_t at = pip.log.find(start);
  if (!pip.succeeded || at == std::string::npos)
    throw Error({.kind = ErrorKind::runtime,
                 .message = fmt::format("pip finds no release of {} at all, so this machine is probably offline. Check "
                                        "the network and pip's configuration with: pip index versions {}",
                                        name, name),
                 .log = pip.log});
  std::vector<std::string> releases = split(split(pip.log.substr(at + start.size()), "\r\n").front(), ", ");
  std::erase(releases, "");
  std::ranges::reverse(releases);
  return releases;
}

Release install_release(const BackendSpec& spec, const Settings& settings) {
  static const std::regex pattern(R"(\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*(\+[a-z\d.]+)?)");
  const std::string version = spec.option("version").value_or("");
  if (!std::regex_match(version, pattern))
    fail_input("{} has version={}; it takes the number of one release, as in version=1.20.1", spec.name, version);
  const fs::path python = python_with_pip(spec);
  const std::string source = release_source + join(requirements_of(*find_built_in(spec.name), version), " ");
  // A release may lean on the packages of its environment, so each Python has its own.
  const std::string name =
      sha256_of_text(fmt::format("{}\n{}\n{}", source, python.parent_path().string(), resolved(python).string()));
  const Stored stored = Cache(settings.cache_folder).folder(name, source, [&](const fs::path& folder) {
    fill({folder, python}, spec, version, settings);
  });
  return {stored.path, python, stored.lease};
}

}  // namespace twinrun::store
