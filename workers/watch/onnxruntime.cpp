// Every call of ONNX Runtime's C and C++ API goes through one table of functions. Its entries are changed in place,
// since a copy would have to know how long the table is in this release.
#include "watch/hooks.h"

#if __has_include(<onnxruntime_c_api.h>)
#include <array>
#include <memory>

#include <onnxruntime_c_api.h>

#include "watch/writable.h"

namespace twinrun::watch {
namespace {

using BoundInputs = std::map<std::string, Buffer>;

// The first release of the API that has RunAsync.
constexpr int version_with_run_async = 16;

const OrtApi* ort = nullptr;
Registry<std::string> sessions;
Registry<BoundInputs> bindings;

bool succeeds(OrtStatus* status) {
  if (status != nullptr) ort->ReleaseStatus(status);
  return status == nullptr;
}

// It has no type if it is no tensor, or lies on a device.
Buffer buffer_of(const OrtValue* value) {
  constexpr std::array types = {"",      "float32", "uint8", "int8",    "uint16",  "int16",  "int32",
                                "int64", "",        "bool",  "float16", "float64", "uint32", "uint64"};
  Buffer buffer;
  int is_tensor = 0;
  const OrtMemoryInfo* memory = nullptr;
  const char* place = "";
  OrtTensorTypeAndShapeInfo* info = nullptr;
  if (value == nullptr || !succeeds(ort->IsTensor(value, &is_tensor)) || is_tensor == 0 ||
      !succeeds(ort->GetTensorMemoryInfo(value, &memory)) || !succeeds(ort->MemoryInfoGetName(memory, &place)) ||
      (std::string_view(place) != "Cpu" && !std::string_view(place).ends_with("Pinned")) ||
      !succeeds(ort->GetTensorTypeAndShape(value, &info)))
    return buffer;
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owned(info, ort->ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  if (!succeeds(ort->GetTensorElementType(info, &type)) || !succeeds(ort->GetDimensionsCount(info, &rank)))
    return buffer;
  buffer.shape.resize(rank);
  if (succeeds(ort->GetDimensions(info, buffer.shape.data(), rank)) && type < types.size() && *types[type] != '\0' &&
      succeeds(ort->GetTensorMutableData(const_cast<OrtValue*>(value), &buffer.data)))
    buffer.type = types[type];
  return buffer;
}

twinrun_call begin_run(const OrtSession* session) { return begin_call("onnxruntime", sessions.get(session), ort); }

void record_values(twinrun_call& call, bool are_outputs, const char* const* names, const OrtValue* const* values,
                   size_t count) {
  for (size_t i = 0; i < count && call.number != 0; ++i) record(call, are_outputs, names[i], buffer_of(values[i]));
}

template <typename... Rest>
OrtStatus* create_from_file(const OrtEnv* env, const char* path, const OrtSessionOptions* options,
                            Rest... rest) noexcept {
  OrtStatus* status = real_of<create_from_file<Rest...>>(env, path, options, rest...);
  if (status == nullptr) sessions.set(*std::get<OrtSession**>(std::tuple(rest...)), model_path(path));
  return status;
}

template <typename... Rest>
OrtStatus* create_from_memory(const OrtEnv* env, const void* data, size_t size, const OrtSessionOptions* options,
                              Rest... rest) noexcept {
  OrtStatus* status = real_of<create_from_memory<Rest...>>(env, data, size, options, rest...);
  const bool is_ort = size > 8 && std::string_view(static_cast<const char*>(data) + 4, 4) == "ORTM";
  if (status == nullptr)
    sessions.set(*std::get<OrtSession**>(std::tuple(rest...)), saved_model(data, size, is_ort ? ".ort" : ".onnx"));
  return status;
}

// The parameters of these hooks are ONNX Runtime's.
// NOLINTBEGIN(readability-function-size)
OrtStatus* run(OrtSession* session, const OrtRunOptions* options, const char* const* input_names,
               const OrtValue* const* inputs, size_t input_count, const char* const* output_names, size_t output_count,
               OrtValue** outputs) noexcept {
  twinrun_call call = begin_run(session);
  record_values(call, false, input_names, inputs, input_count);
  OrtStatus* status =
      real_of<run>(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
  if (status == nullptr) record_values(call, true, output_names, outputs, output_count);
  return status;
}

struct PendingRun {
  twinrun_call call;
  std::vector<std::string> names;
  RunAsyncCallbackFn callback;
  void* user_data;
};

void on_run_ended(void* user_data, OrtValue** outputs, size_t count, OrtStatusPtr status) {
  const std::unique_ptr<PendingRun> pending(static_cast<PendingRun*>(user_data));
  for (size_t i = 0; status == nullptr && i < count; ++i)
    record(pending->call, true, pending->names[i].c_str(), buffer_of(outputs[i]));
  pending->callback(pending->user_data, outputs, count, status);
}

OrtStatus* run_async(OrtSession* session, const OrtRunOptions* options, const char* const* input_names,
                     const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
                     size_t output_count, OrtValue** outputs, RunAsyncCallbackFn callback, void* user_data) noexcept {
  auto* pending = new (std::nothrow)
      PendingRun{begin_run(session), {output_names, output_names + output_count}, callback, user_data};
  record_values(pending->call, false, input_names, inputs, input_count);
  OrtStatus* status = real_of<run_async>(session, options, input_names, inputs, input_count, output_names, output_count,
                                         outputs, on_run_ended, pending);
  if (status != nullptr) delete pending;
  return status;
}
// NOLINTEND(readability-function-size)

// Programs bind a buffer once and fill it for each run, so it is read only then.
OrtStatus* bind_input(OrtIoBinding* binding, const char* name, const OrtValue* value) noexcept {
  BoundInputs inputs = bindings.get(binding);
  inputs[name] = buffer_of(value);
  bindings.set(binding, inputs);
  return real_of<bind_input>(binding, name, value);
}

template <bool Releases>
void forget_inputs(OrtIoBinding* binding) noexcept {
  bindings.set(binding, {});
  real_of<forget_inputs<Releases>>(binding);
}

void record_bound_outputs(twinrun_call& call, const OrtIoBinding* binding) {
  OrtAllocator* allocator = nullptr;
  char* names = nullptr;
  size_t* lengths = nullptr;
  OrtValue** values = nullptr;
  size_t count = 0;
  if (succeeds(ort->GetAllocatorWithDefaultOptions(&allocator)) &&
      succeeds(ort->GetBoundOutputNames(binding, allocator, &names, &lengths, &count)) &&
      succeeds(ort->GetBoundOutputValues(binding, allocator, &values, &count))) {
    for (size_t i = 0, start = 0; i < count; start += lengths[i++]) {
      record(call, true, std::string(names + start, lengths[i]).c_str(), buffer_of(values[i]));
      ort->ReleaseValue(values[i]);
    }
  }
  for (void* each : {static_cast<void*>(names), static_cast<void*>(lengths), static_cast<void*>(values)}) {
    if (each != nullptr) allocator->Free(allocator, each);
  }
}

OrtStatus* run_with_binding(OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) noexcept {
  twinrun_call call = begin_run(session);
  for (const auto& [name, buffer] : bindings.get(binding)) record(call, false, name.c_str(), buffer);
  OrtStatus* status = real_of<run_with_binding>(session, options, binding);
  if (status == nullptr && call.number != 0) record_bound_outputs(call, binding);
  return status;
}

template <auto Hook, typename Entry>
void replace(const Entry& entry) {
  overwrite(&entry, reinterpret_cast<Entry>(install<Hook>(reinterpret_cast<void*>(entry))));
}

}  // namespace

void* onnxruntime_hook(std::string_view name, void* real) {
  if (name != "OrtGetApiBase" || ort != nullptr) return real;
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(real)();
  ort = base->GetApi(1);
  using Prepacked = OrtPrepackedWeightsContainer*;
  replace<create_from_file<OrtSession**>>(ort->CreateSession);
  replace<create_from_memory<OrtSession**>>(ort->CreateSessionFromArray);
  replace<create_from_file<Prepacked, OrtSession**>>(ort->CreateSessionWithPrepackedWeightsContainer);
  replace<create_from_memory<Prepacked, OrtSession**>>(ort->CreateSessionFromArrayWithPrepackedWeightsContainer);
  replace<run>(ort->Run);
  replace<bind_input>(ort->BindInput);
  replace<forget_inputs<false>>(ort->ClearBoundInputs);
  replace<forget_inputs<true>>(ort->ReleaseIoBinding);
  replace<run_with_binding>(ort->RunWithBinding);
  // Release 1.N has version N of the API. Asking for one that it lacks would print an error.
  const std::string_view release = base->GetVersionString();
  if (!release.starts_with("1.") || std::strtol(&release[2], nullptr, 10) >= version_with_run_async)
    replace<run_async>(ort->RunAsync);
  return real;
}

}  // namespace twinrun::watch
#else
void* twinrun::watch::onnxruntime_hook(std::string_view /*name*/, void* real) { return real; }
#endif
