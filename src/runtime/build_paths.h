// Folders that were known when twinrun was built. They are the last places that it searches.
#pragma once

namespace twinrun {

// Where the build put the workers and the guard.
extern const char* const build_helper_folder;
// The environment that the build used. Empty in a wheel.
extern const char* const build_environment;

}  // namespace twinrun
