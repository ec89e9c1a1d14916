// Changes a pointer in a table that the loader has made read-only.
#pragma once

#include <cstdint>

#include <sys/mman.h>
#include <unistd.h>

namespace twinrun::watch {

// The page stays writable, since it may also hold data that the program writes.
template <typename Pointer>
void overwrite(const Pointer* slot, Pointer value) {
  const auto page = static_cast<uintptr_t>(getpagesize());
  auto* place = const_cast<Pointer*>(slot);
  char* start = reinterpret_cast<char*>(place) - reinterpret_cast<uintptr_t>(place) % page;
  if (mprotect(start, page, PROT_READ | PROT_WRITE) == 0) *place = value;
}

}  // namespace twinrun::watch
