// Whether a back-end spec that a stranger wrote can make twinrun run the stranger's code.
#pragma once

#include "runtime/built_ins.h"

namespace twinrun {

// Says what in the spec may run code, or gives nothing if the spec is safe. A built-in back end and each of its options
// count as safe only if the table declares them so. `built_in` is null for a back end that the calling program
// supplies: that code is the caller's own, so only the options are looked at.
std::optional<std::string> code_in_spec(const std::string& text, const BuiltIn* built_in);

}  // namespace twinrun
