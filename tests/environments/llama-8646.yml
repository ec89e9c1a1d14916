# The last build that comes with the converter. Its structs are laid out otherwise than those of later builds.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=8646=cpu*
