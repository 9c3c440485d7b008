// The process's registry of plugins, forwarded to whichever TensorRT is open.
#pragma once

#include "trtcy/object.hpp"

namespace trtcy::nvinfer1 {

struct IPluginRegistry : Object {
    static IPluginRegistry getPluginRegistry(Library* library, void* entry) {
        IPluginRegistry registry;
        registry.library_ = library;
        void* found = entry ? reinterpret_cast<void* (*)()>(entry)() : nullptr;
        if (!found) throw Failure("UnsupportedError", library->name + " has no plugin registry");
        registry.self_ = {found, [](void*) {}};  // TensorRT owns it
        return registry;
    }
    int32_t getNbCreators() const {
        int32_t count = 0;
        call<raw::IPluginRegistry_getAllCreators>(&count);
        return count;
    }
    // The library stays loaded for good.
    void loadLibrary(char const* path) const { require<raw::IPluginRegistry_loadLibrary>(path); }
};

// `entry` is that function of libnvinfer_plugin.
inline bool initLibNvInferPlugins(Library* library, void* entry) {
    return reinterpret_cast<bool (*)(void*, char const*)>(entry)(library->logger.as(), "");
}

}  // namespace trtcy::nvinfer1
