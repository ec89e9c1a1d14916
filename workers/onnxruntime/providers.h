// Selects and configures execution providers. A missing provider is an error, and never falls back to the CPU.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnxruntime/api.h"

struct OrtEpDevice;  // Headers before release 1.22 lack it.

namespace twinrun::ort {

using ProviderOptions = std::map<std::string, std::string>;

// The names are returned without the suffix "ExecutionProvider".
std::vector<std::string> available_providers(const Api& api);
// Returns the library's spelling of the provider that the user named, in any case. Throws if there is no such provider.
std::string find_provider(const Api& api, const std::string& asked);
void append_provider(const Api& api, OrtSessionOptions* session_options, const std::string& name,
                     const ProviderOptions& options);

struct PluginProvider {
  std::string name;
  std::string library;
  const OrtEpDevice* device = nullptr;
};
// Registers those of the plugins that are execution providers, and takes them out of the list. If there are none, and
// ONNX Runtime's `library` lacks the provider that the user named, its pip package stands in. Gives the first device of
// that provider, and throws if a plugin has none.
std::optional<PluginProvider> take_provider_plugin(const Api& api, OrtEnv* env, const std::string& library,
                                                   std::vector<std::string>& plugins, const std::string& asked);
// Adds the options without which the plugin would not run, unless the user has given them.
void complete_options(const PluginProvider& plugin, ProviderOptions& options);
void append_device(const Api& api, OrtEnv* env, OrtSessionOptions* session_options, const OrtEpDevice* device,
                   const ProviderOptions& options);

// The provider's name, with what it runs on where that name does not say it.
std::string provider_device(const std::string& name, const ProviderOptions& options);
// The precision that the provider computes in, or nothing if it keeps the model's own.
std::optional<Precision> provider_precision(const std::string& name, const ProviderOptions& options);
// Turns off the settings with which the provider would compute below the model's precision.
void keep_full_precision(const std::string& name, ProviderOptions& options);
// Counts the nodes assigned to each provider. The result is empty for releases before 1.24, which do not report this.
std::map<std::string, size_t> node_placement(const Api& api, const OrtSession* session);

}  // namespace twinrun::ort
