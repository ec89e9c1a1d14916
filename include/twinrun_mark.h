// Marks the tensors of a runtime that twinrun cannot watch by itself, such as TensorRT or a vendor's NPU. Copy this one
// file into a C or C++ program, and mark each buffer while it is in the host's memory:
//
//   TWINRUN_INPUT("image", pixels, "float32", 1, 3, 640, 640);    before the runtime reads it
//   TWINRUN_OUTPUT("boxes", rows, "float32", 1, 84, 8400);        after the runtime has written it
//
// The types are NumPy's, and a shape has up to six sizes. A mark does nothing unless `twinrun apps` or `twinrun watch`
// has started the program. `apps` may then overwrite the buffer with the other program's tensor. docs/apps.md has more,
// including the files that are written here. The licence is Apache-2.0.
#ifndef TWINRUN_MARK_H
#define TWINRUN_MARK_H

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define TWINRUN_INPUT(name, data, type, ...) twinrun_mark(0, name, data, type, __VA_ARGS__, -1, -1, -1, -1, -1, -1)
#define TWINRUN_OUTPUT(name, data, type, ...) twinrun_mark(1, name, data, type, __VA_ARGS__, -1, -1, -1, -1, -1, -1)

enum { twinrun_path_size = 4200, twinrun_most_names = 32, twinrun_most_open_calls = 64 };

// One call into a runtime, while it is being recorded.
typedef struct {
  long number;     // From 1. Zero if nothing is recorded.
  int counts[2];   // Of its inputs and of its outputs so far.
  char given[32];  // The folder that has the tensors to put in their place, if there is one.
} twinrun_call;

// A call that was begun by a mark.
typedef struct {
  twinrun_call call;
  const void* thread;
  uint32_t names[2][twinrun_most_names];
} twinrun_marked_call;

// These are weak, so that all the files of a program share them.
struct twinrun_state {
  uint32_t folder;
  long last_number;
  int lock;
  long begun;
  twinrun_marked_call calls[twinrun_most_open_calls];
};
__attribute__((weak)) struct twinrun_state twinrun_shared_state;
__attribute__((weak)) __thread twinrun_marked_call* twinrun_last_marked;

// Null unless the program is being watched.
static inline const char* twinrun_folder(void) {
  const char* folder = getenv("TWINRUN_WATCH");
  return folder != NULL && folder[0] != '\0' && strlen(folder) < twinrun_path_size - 100 ? folder : NULL;
}

// FNV-1a of every step-th byte.
static inline uint32_t twinrun_hash(const void* data, size_t size, size_t step) {
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < size; i += step) hash = (hash ^ ((const unsigned char*)data)[i]) * 16777619U;
  return hash;
}

static inline void twinrun_note(const twinrun_call* call, const char* key, const char* value) {
  char path[twinrun_path_size];
  if (call->number == 0 || twinrun_folder() == NULL) return;
  snprintf(path, sizeof path, "%s/calls/%ld/about", twinrun_folder(), call->number);
  FILE* file = fopen(path, "ab");
  if (file == NULL) return;
  fprintf(file, "%s%c%s%c", key, 0, value, 0);
  fclose(file);
}

// Making its folder claims a number for the call, among all threads and processes.
static inline twinrun_call twinrun_begin(const char* runtime, const char* network) {
  twinrun_call call = {0, {0, 0}, ""};
  const char* folder = twinrun_folder();
  if (folder == NULL) return call;
  const uint32_t place = twinrun_hash(folder, strlen(folder), 1);
  if (__atomic_exchange_n(&twinrun_shared_state.folder, place, __ATOMIC_SEQ_CST) != place)
    __atomic_store_n(&twinrun_shared_state.last_number, 0, __ATOMIC_SEQ_CST);
  for (char path[twinrun_path_size]; call.number == 0;) {
    const long number = __atomic_add_fetch(&twinrun_shared_state.last_number, 1, __ATOMIC_SEQ_CST);
    snprintf(path, sizeof path, "%s/calls/%ld", folder, number);
    if (mkdir(path, 0700) == 0) {
      call.number = number;
    } else if (errno != EEXIST) {
      return call;
    }
  }
  twinrun_note(&call, "runtime", runtime);
  twinrun_note(&call, "network", network);
  return call;
}

// Threads make their calls in any order. So a call is known by its first input, and only failing that by its number.
static inline void twinrun_find_given(twinrun_call* call, const void* data, size_t size) {
  char path[twinrun_path_size];
  struct stat status;
  snprintf(call->given, sizeof call->given, "key-%08lx", (unsigned long)twinrun_hash(data, size, (size >> 14) | 1));
  twinrun_note(call, "key", call->given);
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (attempt > 0) snprintf(call->given, sizeof call->given, "%ld", call->number);
    snprintf(path, sizeof path, "%s/given/%s", twinrun_folder(), call->given);
    if (stat(path, &status) != 0) continue;
    twinrun_note(call, "given", call->given);
    return;
  }
  call->given[0] = '\0';
}

// The buffer is written only if it changes, since a constant input may lie in memory that is read-only.
static inline void twinrun_take_given(const twinrun_call* call, const char* file_name, void* data, size_t size) {
  char path[twinrun_path_size];
  snprintf(path, sizeof path, "%s/given/%s/%s.npy", twinrun_folder(), call->given, file_name);
  FILE* file = call->given[0] != '\0' ? fopen(path, "rb") : NULL;
  if (file == NULL) return;
  unsigned char start[10];
  char* values = (char*)malloc(size + 1);
  if (values != NULL && fread(start, 1, 10, file) == 10 && fseek(file, start[8] + 256 * start[9], SEEK_CUR) == 0 &&
      fread(values, 1, size + 1, file) == size) {
    if (size > 0 && memcmp(data, values, size) != 0) memcpy(data, values, size);
    twinrun_note(call, "taken", file_name);
  }
  free(values);
  fclose(file);
}

static inline int twinrun_write_npy(const char* path, const char* code, int rank, const int64_t* shape,
                                    const void* data, size_t size) {
  char header[512];
  int length = snprintf(header, sizeof header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
  for (int i = 0; i < rank; ++i) length += snprintf(header + length, 24, "%lld,", (long long)shape[i]);
  length += snprintf(header + length, 8, "), }\n");
  FILE* file = fopen(path, "wb");
  if (file == NULL) return 0;
  fprintf(file, "\x93NUMPY%c%c%c%c%s", 1, 0, length % 256, length / 256, header);
  const int is_whole = size == 0 || fwrite(data, 1, size, file) == size;
  return fclose(file) == 0 && is_whole;
}

// Records a contiguous tensor. With `may_replace`, the one that twinrun has given for it then takes its place.
static inline void twinrun_record(twinrun_call* call, int is_output, const char* name, const void* data,
                                  const char* type, int rank, const int64_t* shape, int may_replace) {
  static const char* const types[][2] = {{"float64", "f8"}, {"float32", "f4"}, {"float16", "f2"}, {"int64", "i8"},
                                         {"int32", "i4"},   {"int16", "i2"},   {"int8", "i1"},    {"uint64", "u8"},
                                         {"uint32", "u4"},  {"uint16", "u2"},  {"uint8", "u1"},   {"bool", "b1"}};
  char path[twinrun_path_size];
  char file_name[16];
  const char* code = NULL;
  if (call->number == 0 || twinrun_folder() == NULL) return;
  for (size_t i = 0; i < sizeof types / sizeof types[0]; ++i)
    code = strcmp(type, types[i][0]) == 0 ? types[i][1] : code;
  size_t size = code != NULL ? (size_t)(code[1] - '0') : 0;
  for (int i = 0; i < rank; ++i) size *= (size_t)shape[i];
  snprintf(file_name, sizeof file_name, "%s%d", is_output ? "out" : "in", call->counts[is_output]);
  snprintf(path, sizeof path, "%s/calls/%ld/%s.npy", twinrun_folder(), call->number, file_name);
  if (code == NULL || rank > 16 || (data == NULL && size > 0) ||
      !twinrun_write_npy(path, code, rank, shape, data, size)) {
    twinrun_note(call, "unread", name);
    return;
  }
  if (call->counts[is_output]++ == 0 && !is_output) twinrun_find_given(call, data, size);
  twinrun_note(call, is_output ? "output" : "input", name);
  if (may_replace) twinrun_take_given(call, file_name, (void*)(uintptr_t)data, size);
}

static inline int twinrun_lacks(const twinrun_marked_call* marked, int is_output, uint32_t name) {
  for (int i = 0; i < marked->call.counts[is_output] && i < twinrun_most_names; ++i) {
    if (marked->names[is_output][i] == name) return 0;
  }
  return 1;
}

// An input begins a call, unless this thread's last call still lacks it. An output goes on with that call if it has
// outputs. If not, it belongs to the oldest call that has none: of this thread, or else of any.
static inline twinrun_marked_call* twinrun_call_for(int is_output, const char* name) {
  struct twinrun_state* state = &twinrun_shared_state;
  twinrun_marked_call* last = twinrun_last_marked;
  const void* thread = &twinrun_last_marked;
  if (last != NULL && last->thread == thread && (last->call.counts[1] > 0) == is_output &&
      twinrun_lacks(last, is_output, twinrun_hash(name, strlen(name), 1)))
    return last;
  if (!is_output) {
    last = &state->calls[state->begun++ % twinrun_most_open_calls];
    last->call = twinrun_begin("marks", name);
    return last;
  }
  last = NULL;
  for (long i = state->begun - 1; i >= 0 && i >= state->begun - twinrun_most_open_calls; --i) {
    twinrun_marked_call* each = &state->calls[i % twinrun_most_open_calls];
    if (each->call.counts[1] == 0 && (each->thread == thread || last == NULL || last->thread != thread)) last = each;
  }
  return last;
}

static inline void twinrun_mark(int is_output, const char* name, const void* data, const char* type, int64_t a,
                                int64_t b, int64_t c, int64_t d, int64_t e, int64_t f, ...) {
  const int64_t shape[] = {a, b, c, d, e, f};
  int rank = 0;
  if (twinrun_folder() == NULL) return;
  while (rank < 6 && shape[rank] >= 0) ++rank;
  while (__atomic_exchange_n(&twinrun_shared_state.lock, 1, __ATOMIC_ACQUIRE)) {
  }
  twinrun_marked_call* marked = twinrun_last_marked = twinrun_call_for(is_output, name);
  if (marked != NULL) {
    marked->thread = &twinrun_last_marked;
    marked->names[is_output][marked->call.counts[is_output] % twinrun_most_names] = twinrun_hash(name, strlen(name), 1);
    twinrun_record(&marked->call, is_output, name, data, type, rank, shape, 1);
  }
  __atomic_store_n(&twinrun_shared_state.lock, 0, __ATOMIC_RELEASE);
}

#endif
