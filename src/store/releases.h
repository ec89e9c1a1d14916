// Lists the releases of a runtime, and installs one into the cache, through the user's own pip.
#pragma once

#include "runtime/release.h"
#include "twinrun/jobs.h"

namespace twinrun::store {

// How the note of a release in the cache names its source.
inline constexpr const char* release_source = "pip install ";

// Those that have a wheel for the user's Python, oldest first.
std::vector<std::string> list_releases(const BackendSpec& spec, const Settings& settings);

// The release that the spec's version= names.
Release install_release(const BackendSpec& spec, const Settings& settings);

}  // namespace twinrun::store
