// Runs independent pieces of work on all cores.
#pragma once

#include <cstddef>
#include <functional>

namespace twinrun {

// The number of cores that this process may use.
size_t core_count();

// Calls work(0) to work(count - 1). If several calls throw, the exception of the lowest index is rethrown.
void parallel_for(size_t count, const std::function<void(size_t)>& work);

}  // namespace twinrun
