# A server that takes no ids, and lists few tokens, by their texts.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ollama=0.24.0=cpu*
