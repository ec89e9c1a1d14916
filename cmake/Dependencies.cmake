find_path(ONNX_HEADERS onnx/onnx_pb.h)
if(NOT ONNX_HEADERS)
  message(FATAL_ERROR "twinrun's C++ libraries were not found. They are in the environment of environment.yml: put "
    "scripts/env before this command.")
endif()

find_package(Threads REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Iconv REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(pugixml CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
# libzip's own package file insists on its command-line tools.
find_path(LIBZIP_INCLUDE zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)

# Optional: without OpenCV pictures are refused, and without a runtime's headers its worker is not built.
# But for OpenCV's, the runtimes' libraries are not linked; they are found when twinrun runs.
find_package(OpenCV QUIET COMPONENTS core imgcodecs imgproc OPTIONAL_COMPONENTS dnn videoio)
find_package(Python3 QUIET COMPONENTS Interpreter)
option(TWINRUN_ONNXRUNTIME "Build the ONNX Runtime worker, if its headers are found" ON)
option(TWINRUN_OPENVINO "Build the OpenVINO worker, if its headers are found" ON)
find_path(ONNXRUNTIME_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_path(OPENVINO_INCLUDE openvino/c/openvino.h HINTS ${Python3_SITEARCH}/openvino/include)
