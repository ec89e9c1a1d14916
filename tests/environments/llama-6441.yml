# An old build, with a third layout of the structs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=6441=cpu*
