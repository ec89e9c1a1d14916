# A tree that can be moved: the program, its workers, the libraries that they need and, outside a wheel, the C++ API.
include(CMakePackageConfigHelpers)

function(twinrun_install target folder way_to_lib)
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
  # Replaces the path of the build's environment too, which its compiler adds.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${way_to_lib}/twinrun")
  install(CODE "
    file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\"
         NEW_RPATH [[$ORIGIN/${way_to_lib}/twinrun]])
    list(APPEND binaries [[$<TARGET_FILE:${target}>]])")
endfunction()

twinrun_install(twinrun bin ../lib)
# OpenCV's two workers stay out: they bring FFmpeg, which is under the GPL, and a second OpenVINO. cv2 stands in.
foreach(helper guard onnxruntime-worker openvino-worker)
  if(TARGET ${helper})
    twinrun_install(${helper} libexec/twinrun ../../lib)
  endif()
endforeach()
foreach(name watch-preload watch-hooks noise-kernels)
  install(TARGETS ${name} DESTINATION libexec/twinrun)
  install(CODE "file(RPATH_REMOVE FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/libexec/twinrun/${name}.so\")")
endforeach()
install(DIRECTORY python/twinrun python/twinrun_program python/twinrun_watch DESTINATION libexec/twinrun/python
  PATTERN __pycache__ EXCLUDE)
install(FILES include/twinrun_mark.h DESTINATION include)
install(DIRECTORY suites DESTINATION share/twinrun)
install(FILES LICENSE DESTINATION share/twinrun)

set(is_bundled OFF)
if(IS_DIRECTORY "$ENV{CONDA_PREFIX}/conda-meta" AND Python3_FOUND)
  set(is_bundled ON)
endif()

if(NOT SKBUILD)
  twinrun_install(twinrun_shared lib . EXPORT twinrun)
  if(is_bundled)
    # A program would otherwise load its system's C++ library first, which may be too old.
    target_link_libraries(twinrun_shared INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/twinrun/libstdc++.so.6>)
  endif()
  install(DIRECTORY include/twinrun DESTINATION include)
  install(EXPORT twinrun NAMESPACE twinrun:: FILE twinrun-config.cmake DESTINATION lib/cmake/twinrun)
  write_basic_package_version_file(twinrun-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/twinrun-config-version.cmake DESTINATION lib/cmake/twinrun)
endif()

if(is_bundled)
  install(CODE "
    execute_process(COMMAND [[${Python3_EXECUTABLE}]] [[${CMAKE_CURRENT_LIST_DIR}/bundle.py]] [[$ENV{CONDA_PREFIX}]]
                    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" \${binaries} COMMAND_ERROR_IS_FATAL ANY)")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
