// The stand-in registry of plugins; part of tensorrt.cpp. A node called "needs X" uses the plugin X.

std::set<std::string>& plugins() {
    static auto& names = *new std::set<std::string>;
    return names;
}

struct Registry : Object {};

// A library's getCreators gives the name of its one plugin.
Object* registry() {
    static Object* const made = [] {
        count("tensorrt_objects", -1);
        return make<Registry>("IPluginRegistry", nullptr, {
            {"getAllCreators", [](Object*, int32_t* count) -> void* { return *count = plugins().size(), nullptr; }},
            {"loadLibrary", [](Object* self, char const* path) -> void* {
                void* library = dlopen(path, RTLD_NOW);
                auto creators = reinterpret_cast<char const* (*)()>(dlsym(library, "getCreators"));
                if (creators && plugins().insert(creators()).second) return library;
                return self->error("its plugins are absent, or registered already"), nullptr;
            }},
        });
    }();
    return made;
}

bool has_plugins(Object const* asker, Network const& network) {
    for (auto const& node : network.nodes) {
        if (node.name.rfind("needs ", 0) || plugins().count(node.name.substr(6))) continue;
        return asker->error("Cannot find plugin: " + node.name.substr(6));
    }
    return true;
}
