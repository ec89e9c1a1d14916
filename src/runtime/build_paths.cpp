#include "runtime/build_paths.h"

namespace twinrun {

const char* const build_helper_folder = TWINRUN_BUILD_LIBEXEC;
const char* const build_environment = TWINRUN_BUILD_PREFIX;

}  // namespace twinrun
