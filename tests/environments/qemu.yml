# Runs the programs of aarch64.yml, and brings their C library.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - qemu-execve-aarch64=10.2.2
