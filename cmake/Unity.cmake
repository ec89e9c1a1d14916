# Compiles the sources of each folder as one unit. Most of a small file's time goes to the headers and templates that it
# shares with its neighbours, and a unit pays for those once. .ci/check_names.py keeps private names from clashing.
#
# CMake leaves a file that has compile options of its own out of its unit.
function(twinrun_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TWINRUN_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
