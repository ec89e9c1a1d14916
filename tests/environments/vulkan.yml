# lavapipe, a Vulkan device in software, and the loader that finds it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mesa-lavapipe=26.2.3
  - libvulkan-loader=1.4.357.0
