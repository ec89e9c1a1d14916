# One library for each folder, from the lowest layer up. A folder may use only those that USES names, and what they use
# in turn: .ci/check_layers.py reads these lines, and holds every include and every call to them.
function(twinrun_layer name)
  cmake_parse_arguments(ARG "" "" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(twinrun_${name} STATIC ${sources})
  twinrun_unite(twinrun_${name})
  list(TRANSFORM ARG_USES PREPEND twinrun_)
  target_link_libraries(twinrun_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
  set(layers ${layers} ${name} PARENT_SCOPE)
endfunction()

set(onnx ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

twinrun_layer(core LINKS Iconv::Iconv)
# Only this file calls iconv. In an object of its own, it keeps the workers from loading that library.
set_source_files_properties(core/text_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
twinrun_layer(protocol USES core)
twinrun_layer(metrics USES core LINKS hwy::hwy)
twinrun_layer(formats USES core LINKS ${onnx} OpenSSL::Crypto pugixml::pugixml simdjson::simdjson yaml-cpp::yaml-cpp ZLIB::ZLIB ${LIBZIP_LIBRARY})
twinrun_layer(graph USES formats LINKS ${onnx})
twinrun_layer(describe USES core)
twinrun_layer(runtime USES protocol formats)
twinrun_layer(data USES graph metrics describe LINKS simdjson::simdjson)
twinrun_layer(store USES runtime LINKS CURL::libcurl LibArchive::LibArchive)
twinrun_layer(model USES store graph)
twinrun_layer(execution USES model data)
twinrun_layer(verdict USES execution)
twinrun_layer(detection USES verdict)
twinrun_layer(layers USES verdict)
twinrun_layer(sequence USES verdict)
twinrun_layer(passes USES detection sequence layers)
twinrun_layer(evaluation USES detection sequence)
twinrun_layer(text USES evaluation)
twinrun_layer(checks USES passes text)
twinrun_layer(diagnosis USES checks)
twinrun_layer(timing USES evaluation)
twinrun_layer(quantization USES timing text)
twinrun_layer(repair USES diagnosis timing)
twinrun_layer(suite USES evaluation)
twinrun_layer(selftest USES verdict)
twinrun_layer(watch USES model data)
twinrun_layer(apps USES watch diagnosis)
twinrun_layer(jobs USES suite selftest quantization repair apps)
twinrun_layer(render USES describe)

target_include_directories(twinrun_core PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(twinrun_core PUBLIC cxx_std_20)
target_link_libraries(twinrun_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
twinrun_embed_page(twinrun_render)

add_library(twinrun_library INTERFACE)
target_link_libraries(twinrun_library INTERFACE twinrun_jobs twinrun_render)
add_dependencies(twinrun_library workers)
add_library(twinrun::twinrun ALIAS twinrun_library)

# What is installed: all layers in one, so that a program that links it needs none of their dependencies.
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:twinrun_\\0>" OUTPUT_VARIABLE objects)
add_library(twinrun_shared SHARED ${objects})
target_link_libraries(twinrun_shared PRIVATE twinrun_library)
target_compile_features(twinrun_shared PUBLIC cxx_std_20)
target_include_directories(twinrun_shared INTERFACE $<INSTALL_INTERFACE:include>)
set_target_properties(twinrun_shared PROPERTIES OUTPUT_NAME twinrun EXPORT_NAME twinrun LINKER_LANGUAGE CXX)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(twinrun ${cli_sources})
twinrun_unite(twinrun)
target_link_libraries(twinrun PRIVATE twinrun::twinrun CLI11::CLI11)
# It alone includes CLI11, which a change to a command should not have to compile again.
set_source_files_properties(cli/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The last places to look for the helpers and for the runtimes. They differ from one build to the next, so they stand
# in a small file of their own, and the compiler's cache serves everything else.
set(TWINRUN_BUILD_PREFIX "$ENV{CONDA_PREFIX}" CACHE PATH "The environment that is searched last for runtimes")
set_source_files_properties(runtime/build_paths.cpp PROPERTIES COMPILE_DEFINITIONS
  "TWINRUN_BUILD_LIBEXEC=\"${TWINRUN_LIBEXEC}\";TWINRUN_BUILD_PREFIX=\"${TWINRUN_BUILD_PREFIX}\"")
target_compile_definitions(twinrun_data PRIVATE TWINRUN_VERSION="${PROJECT_VERSION}")

target_include_directories(twinrun_formats SYSTEM PRIVATE ${LIBZIP_INCLUDE})
if(OpenCV_FOUND)
  target_link_libraries(twinrun_formats PRIVATE opencv_core opencv_imgcodecs opencv_imgproc)
  target_compile_definitions(twinrun_formats PRIVATE TWINRUN_HAS_OPENCV)
endif()

# These targets spend their time waiting for workers, files and networks. -O1 compiles them a third faster.
foreach(target describe runtime store model sequence passes checks text timing quantization repair suite selftest watch jobs render)
  target_compile_options(twinrun_${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
target_compile_options(twinrun PRIVATE $<$<CONFIG:Release>:-O1>)

# Overlaps must round as those of pycocotools and KITTI's devkit do, and resized pictures as Pillow's do.
foreach(layer core metrics evaluation)
  target_compile_options(twinrun_${layer} PRIVATE -ffp-contract=off)
endforeach()
set_source_files_properties(evaluation/preprocess/resample.cpp evaluation/preprocess/transforms.cpp metrics/histogram.cpp
  graph/int8.cpp PROPERTIES COMPILE_OPTIONS -O3)
# Highway includes these files again for each instruction set, so they cannot share a unit. The first widens half a vector
# at a time, which a vector of one lane cannot do.
set_source_files_properties(metrics/float_block.cpp metrics/weight_sums.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
target_compile_definitions(twinrun_metrics PRIVATE HWY_BROKEN_EMU128=0)
