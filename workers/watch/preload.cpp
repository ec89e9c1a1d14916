// The library that is preloaded into a watched program. It finds where the program calls a runtime, and sends those
// calls through the hooks, which are a second library.
//
// It changes the slots through which each loaded object reaches a function, and exports none of the runtime's symbols.
// So it can match names by a pattern, as OpenCV's dated namespace needs. It uses only the C library: a C++ library that
// came with it would be loaded in place of the program's own.
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include <dlfcn.h>
#include <link.h>

#include "watch/writable.h"

namespace {

using Lookup = void* (*)(void*, const char*);
using HookFor = void* (*)(const char* name, void* real);

constexpr size_t most_objects = 512;
constexpr std::array runtime_libraries = {"libonnxruntime", "libopenvino.", "libopencv_dnn", "libopencv_world"};
constexpr std::array name_starts = {"OrtGetApiBase", "_ZN2ov12InferRequest", "_ZN2ov13CompiledModel20",
                                    "_ZN2ov4Core13", "_ZNK2ov4Core10",       "_ZN2cv3dnn14dnn4_v"};

std::atomic<bool> is_started = false;
std::atomic<bool> is_scanning = false;

// What a scan needs of a loaded object.
struct Object {
  const char* name = nullptr;
  ElfW(Addr) base = 0;
  const ElfW(Dyn) * dynamic = nullptr;

  ElfW(Addr) value(ElfW(Sxword) tag) const {
    for (const ElfW(Dyn)* entry = dynamic; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // The loader has added the base to most of these addresses, but not where the section is read-only.
  template <typename T>
  T* at(ElfW(Addr) address) const {
    return reinterpret_cast<T*>(address < base ? base + address : address);  // NOLINT(performance-no-int-to-ptr)
  }
};

struct Scan {
  std::array<Object, most_objects> objects;
  size_t count = 0;
  size_t done = 0;
  unsigned long long loads = 0;
  unsigned long long unloads = 0;
};
Scan scan;

void* real_dlsym(void* handle, const char* name) {
  static std::atomic<Lookup> real = nullptr;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (real == nullptr) real = reinterpret_cast<Lookup>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  return real.load()(handle, name);
}

template <size_t Count>
bool starts_with_any(const char* text, const std::array<const char*, Count>& starts) {
  for (const char* start : starts) {
    if (std::strncmp(text, start, std::strlen(start)) == 0) return true;
  }
  return false;
}

// What to call in place of the function. That is the function itself, if no hook takes it.
void* hooked(const char* name, void* real) {
  static std::atomic<HookFor> hook_for = nullptr;
  if (Dl_info own; hook_for == nullptr && dladdr(&scan, &own) != 0) {
    std::array<char, 4096> path;
    const auto folder = static_cast<int>(std::strrchr(own.dli_fname, '/') - own.dli_fname);
    std::snprintf(path.data(), path.size(), "%.*s/watch-hooks.so", folder, own.dli_fname);
    if (void* hooks = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL)) {
      hook_for = reinterpret_cast<HookFor>(real_dlsym(hooks, "twinrun_hook_for"));
    } else {
      std::fprintf(stderr, "twinrun cannot watch this program: %s\n", dlerror());
    }
  }
  return real == nullptr || hook_for == nullptr ? real : hook_for.load()(name, real);
}

// Python's cv2 has hooks in Python, and a provider of ONNX Runtime runs inside a call that is recorded already.
bool calls_a_runtime(const Object& object) {
  if (std::strstr(object.name, "/cv2.") != nullptr || std::strstr(object.name, "onnxruntime_providers") != nullptr)
    return false;
  for (const ElfW(Dyn)* entry = object.dynamic; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED &&
        starts_with_any(object.at<const char>(object.value(DT_STRTAB)) + entry->d_un.d_val, runtime_libraries))
      return true;
  }
  return false;
}

int add_object(dl_phdr_info* info, size_t /*size*/, void* is_first) {
  if (bool& first = *static_cast<bool*>(is_first); first) {
    if (info->dlpi_adds == scan.loads) return 1;
    // Another object may have been loaded where an unloaded one was.
    if (info->dlpi_subs != scan.unloads) scan.count = scan.done = 0;
    scan.loads = info->dlpi_adds;
    scan.unloads = info->dlpi_subs;
    first = false;
  }
  Object object{info->dlpi_name, info->dlpi_addr};
  for (size_t i = 0; i < info->dlpi_phnum; ++i) {
    if (info->dlpi_phdr[i].p_type == PT_DYNAMIC) object.dynamic = object.at<ElfW(Dyn)>(info->dlpi_phdr[i].p_vaddr);
  }
  for (size_t i = 0; i < scan.count; ++i) {
    if (scan.objects[i].dynamic == object.dynamic) return 0;
  }
  if (object.dynamic != nullptr && scan.count < most_objects && calls_a_runtime(object))
    scan.objects[scan.count++] = object;
  return 0;
}

void redirect_calls(const Object& object) {
  // This waits for a thread that is still loading the object. The handle stays open, so the hooks' pointers stay valid.
  void* handle = dlopen(object.name[0] == '\0' ? nullptr : object.name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  const bool is_opencv = std::strstr(object.name, "libopencv_") != nullptr;
  const auto* symbols = object.at<const ElfW(Sym)>(object.value(DT_SYMTAB));
  const char* names = object.at<const char>(object.value(DT_STRTAB));
  for (const auto& [table, size] : {std::array{DT_JMPREL, DT_PLTRELSZ}, std::array{DT_RELA, DT_RELASZ}}) {
    for (size_t i = 0; i < object.value(size) / sizeof(ElfW(Rela)); ++i) {
      const ElfW(Rela) & slot = object.at<const ElfW(Rela)>(object.value(table))[i];
      const char* name = names + symbols[ELF64_R_SYM(slot.r_info)].st_name;
      // Where OpenCV runs a network on OpenVINO, that is inside a call which is recorded already.
      if (slot.r_addend != 0 || !starts_with_any(name, name_starts) ||
          (is_opencv && std::strstr(name, "2ov") != nullptr))
        continue;
      void* real = real_dlsym(RTLD_NEXT, name);
      real = real != nullptr ? real : real_dlsym(handle, name);
      if (void* hook = hooked(name, real); hook != real)
        twinrun::watch::overwrite(object.at<void*>(slot.r_offset), hook);
    }
  }
}

}  // namespace

// Takes in the objects that were loaded since the last call.
extern "C" __attribute__((visibility("default"))) void twinrun_watch_scan() {
  if (is_scanning.exchange(true)) return;
  bool is_first = true;
  dl_iterate_phdr(add_object, &is_first);
  while (scan.done < scan.count) redirect_calls(scan.objects[scan.done++]);
  is_scanning = false;
}

// A program that loads a library must look up a function before it can call any. dlopen itself cannot be wrapped, since
// it searches the folders that its caller names.
extern "C" __attribute__((visibility("default"))) void* dlsym(void* handle, const char* name) noexcept {
  if (is_started) twinrun_watch_scan();
  if (is_started && starts_with_any(name, name_starts)) return hooked(name, real_dlsym(handle, name));
  // RTLD_NEXT depends on the caller too, so this must be compiled as a tail call.
  return real_dlsym(handle, name);
}

__attribute__((constructor)) static void start() {
  twinrun_watch_scan();
  is_started = true;
}
