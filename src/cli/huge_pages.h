// Speeds up the workers of a comparison.
#pragma once

#include <cstdlib>

namespace twinrun::cli {

// A runtime spends up to half of a short run on getting new pages. This makes glibc ask for huge ones in the processes
// that are started from now on, unless the user has tuned it. No job that times a model may do that.
inline void prefer_huge_pages() {
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);  // NOLINT(concurrency-mt-unsafe): no other thread runs yet.
}

}  // namespace twinrun::cli
