set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${TWINRUN_LIBEXEC})

add_custom_target(workers ALL)
add_executable(guard guard/main.cpp)
add_dependencies(workers guard)

add_library(twinrun_worker STATIC common/noise.cpp common/noise_kernels.cpp common/serve.cpp)
target_include_directories(twinrun_worker PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(twinrun_worker PUBLIC twinrun_protocol ${CMAKE_DL_LIBS})
set_source_files_properties(common/noise.cpp common/noise_kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

function(twinrun_worker name wanted headers)
  if(NOT wanted OR NOT headers)
    message(STATUS "The ${name} worker is not built")
    file(REMOVE ${TWINRUN_LIBEXEC}/${name}-worker)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}-worker ${sources})
  twinrun_unite(${name}-worker)
  target_include_directories(${name}-worker SYSTEM PRIVATE ${headers})
  target_link_libraries(${name}-worker PRIVATE twinrun_worker)
  add_dependencies(workers ${name}-worker)
endfunction()

twinrun_worker(onnxruntime ${TWINRUN_ONNXRUNTIME} ${ONNXRUNTIME_INCLUDE})
twinrun_worker(openvino ${TWINRUN_OPENVINO} ${OPENVINO_INCLUDE})

if(TARGET opencv_dnn)
  twinrun_worker(opencv ON "${OpenCV_INCLUDE_DIRS}")
  target_link_libraries(opencv-worker PRIVATE opencv_dnn opencv_core)
endif()

if(TARGET opencv_videoio)
  twinrun_worker(video ON "${OpenCV_INCLUDE_DIRS}")
  target_link_libraries(video-worker PRIVATE opencv_videoio opencv_core)
endif()

# These two are loaded into the user's program. So they bring no library and no folder of libraries with them, and are
# never built with sanitizers. The first relies on a tail call, and so is always optimised.
add_library(watch-preload MODULE watch/preload.cpp)
target_compile_options(watch-preload PRIVATE -fno-exceptions)
add_library(watch-hooks MODULE watch/hooks.cpp watch/onnxruntime.cpp watch/openvino.cpp watch/opencv.cpp)
twinrun_unite(watch-hooks)
if(ONNXRUNTIME_INCLUDE)
  target_include_directories(watch-hooks SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
endif()
foreach(name watch-preload watch-hooks)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${TWINRUN_LIBEXEC} CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${name} PRIVATE -O2 -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all -static-libstdc++ LINKER:--no-undefined
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/watch/exports.map)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  add_dependencies(workers ${name})
endforeach()

# This one is loaded into the user's Python, and likewise brings no library with it.
add_library(noise-kernels MODULE common/noise_kernels.cpp common/noise_library.cpp)
set_target_properties(noise-kernels PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${TWINRUN_LIBEXEC} CXX_VISIBILITY_PRESET hidden)
target_include_directories(noise-kernels PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_options(noise-kernels PRIVATE -fno-sanitize=all)
target_link_options(noise-kernels PRIVATE -fno-sanitize=all -static-libstdc++ LINKER:--no-undefined LINKER:--exclude-libs=ALL)
add_dependencies(workers noise-kernels)

file(MAKE_DIRECTORY ${TWINRUN_LIBEXEC})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${TWINRUN_LIBEXEC}/python SYMBOLIC)
