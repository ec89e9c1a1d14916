# The llama.cpp of the tests. It brings MKL, which must not replace the BLAS of the project's environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=9222=cpu*
