// The stand-in runtime, which loads an engine from a plan; part of tensorrt.cpp.

RuntimeConfig* new_runtime_config(Engine* engine) {
    return make<RuntimeConfig>("VRuntimeConfig", engine, {
        {"setExecutionContextAllocationStrategy", [](RuntimeConfig* self, int strategy) { self->strategy = strategy; }},
        {"getExecutionContextAllocationStrategy", [](RuntimeConfig* self) { return self->strategy; }},
        {"setDynamicShapesKernelSpecializationStrategy", [](RuntimeConfig* self, int strategy) {
            self->generic = strategy == number("DynamicShapesKernelSpecializationStrategy.kNONE");
        }},
        {"setRuntimeCache", [](RuntimeConfig* self, Kernels* kernels) { return self->kernels = kernels, true; }},
        {"createRuntimeCache", [](RuntimeConfig*) {
            return make<Kernels>("VRuntimeCache", nullptr, {
                {"serialize", [](Kernels* self) {
                    std::string const shapes(std::max(self->loaded, self->met.size()), '.');
                    return self->fails("serialize") ? nullptr : host_memory(self->compiled ? "kernels" + shapes : "none");
                }},
                {"deserialize", [](Kernels* self, char const* data, size_t size) {
                    self->loaded = std::count(data, data + size, '.');
                    return self->compiled = std::string_view(data, size - self->loaded) == "kernels";
                }},
            });
        }},
    });
}

struct Runtime : Object {
    bool allows_host_code = false;
};

Engine* deserialize(Runtime* runtime, char const* data, size_t size) {
    if (runtime->fails("deserializeCudaEngine")) return nullptr;
    if (uint8_t(data[25]) != number("minor")) return runtime->error("Version tag does not match"), nullptr;
    std::string_view const body(data + 28, size - 28);
    if (!has_plugins(runtime, Network(body.substr(body.find('\n') + 1)))) return nullptr;
    std::istringstream numbers{std::string(body.substr(0, body.find('\n')))};
    auto next = [&] { int64_t value; numbers >> value; return value; };
    std::string name;
    bool refittable, stripped, has_host_code, streams, has_narrow_values;
    numbers >> std::quoted(name) >> refittable >> stripped >> has_host_code >> streams >> has_narrow_values;
    std::set<int64_t> targets;
    std::generate_n(std::inserter(targets, targets.end()), next(), next);
    if (has_host_code && !runtime->allows_host_code) return runtime->error("Cannot deserialize engine with lean runtime"), nullptr;
    if (rtx() && (targets.empty() ? compute_capability() < 80 : !targets.count(compute_capability()))) {
        return runtime->error("the engine is not for this compute capability"), nullptr;
    }
    auto* engine = make<Engine>("VCudaEngine", runtime, {
        {"getName", [](Engine* self) { return self->name.c_str(); }},
        {"getNbLayers", [](Engine* self) { return int(self->network->nodes.size()); }},
        {"getNbIOTensors", [](Engine* self) { return int(self->network->ports.size()); }},
        {"getNbOptimizationProfiles", [](Engine* self) { return int(self->profiles.size()); }},
        {"getIOTensorName", [](Engine* self, int index) { return self->network->ports.at(index).name.c_str(); }},
        {"getTensorShape", [](Engine* self, char const* name) { return dims(self->port(name).shape); }},
        {"getTensorDataType", [](Engine* self, char const* name) { return data_type(self->port(name).type); }},
        {"getTensorIOMode", [](Engine* self, char const* name) {
            return number(self->port(name).is_input ? "TensorIOMode.kINPUT" : "TensorIOMode.kOUTPUT");
        }},
        {"getTensorLocation", [](Engine* self, char const* name) {
            return number(self->port(name).is_shape_tensor ? "TensorLocation.kHOST" : "TensorLocation.kDEVICE");
        }},
        {"isShapeInferenceIO", [](Engine* self, char const* name) { return self->port(name).is_shape_tensor; }},
        {"getAliasedInputTensor", [](Engine* self, char const* name) { return self->network->aliased(name); }},
        {"getTensorFormatV2", [](Engine* self, char const* name, int) {
            return number(std::string("TensorFormat.") + self->port(name).format.name);
        }},
        {"getTensorVectorizedDimV2", [](Engine* self, char const* name, int) {
            Port const& port = self->port(name);
            return port.format.width > 1 ? port.format.axis(port.shape) : -1;
        }},
        {"getTensorComponentsPerElementV2", [](Engine* self, char const* name, int) {
            return self->port(name).format.width > 1 ? self->port(name).format.width : -1;
        }},
        {"getProfilingVerbosity", [](Engine* self) { return self->verbosity; }},
        {"getEngineStat", [](Engine* self, int) -> int64_t { return self->stripped ? 1 : -1; }},
        {"isRefittable", [](Engine* self) { return self->refittable; }},
        {"getNbAuxStreams", [](Engine* self) { return self->aux_streams(); }},
        {"isDebugTensor", [](Engine* self, char const* name) { return self->debug_tensors.count(name) > 0; }},
        {"getProfileShape", [](Engine* self, char const* name, int profile, int bound) {
            return dims(self->profiles.at(profile).at(name)[bound]);
        }},
        {"getProfileTensorValuesV2", [](Engine* self, char const* name, int profile, int bound) {
            bool const is_narrow = self->has_narrow_values && number("VCudaEngine.getProfileTensorValues") >= 0;
            if (is_narrow) self->error("the values were set with setShapeValues");
            return is_narrow ? nullptr : self->profiles.at(profile).at(name)[bound].data();
        }},
        {"getProfileTensorValues", [](Engine* self, char const* name, int profile, int bound) {
            auto const& values = self->profiles.at(profile).at(name)[bound];
            return self->narrow_values.assign(values.begin(), values.end()), self->has_narrow_values ? self->narrow_values.data() : nullptr;
        }},
        {"getDeviceMemorySizeForProfile", [](Engine* self, int profile) { return self->scratch_size(profile); }},
        {"getDeviceMemorySizeForProfileV2", [](Engine* self, int profile) { return self->scratch_size(profile); }},
        {"getStreamableWeightsSize", [](Engine* self) { return self->streamable_size(); }},
        {"getWeightStreamingAutomaticBudget", [](Engine* self) { return self->streamable_size() / 2; }},
        {"setWeightStreamingBudgetV2", [](Engine* self, int64_t budget) {
            if (!self->streams || self->children || budget < 0) return self->error("the budget cannot be set");
            return !self->fails("setWeightStreamingBudgetV2") && (self->budget = budget, true);
        }},
        {"createEngineInspector", new_inspector},
        {"createRuntimeConfig", new_runtime_config},
        {"createExecutionContext", new_context},
        {"createExecutionContextWithRuntimeConfig", [](Engine* self, RuntimeConfig* config) {
            if (config->kernels) count("compilations", !std::exchange(config->kernels->compiled, true));
            Context* context = new_context(self, config->strategy);
            if (context) context->config = config;
            return context;
        }},
    });
    engine->network = std::make_unique<Network>(body.substr(body.find('\n') + 1));
    engine->name = name, engine->refittable = refittable, engine->stripped = stripped;
    engine->streams = streams, engine->has_narrow_values = has_narrow_values;
    for (auto& [name, weight] : engine->network->weights) {
        if (engine->stripped && weight.type != kInt64) std::fill(weight.values.begin(), weight.values.end(), 0);
    }
    engine->verbosity = next();
    next();  // the tactics
    engine->debug_unfused = next();
    for (auto const& node : engine->network->nodes) {
        if (next()) engine->debug_tensors.insert(node.output);
    }
    for (auto& port : engine->network->ports) port.format = kFormats[next()];
    engine->profiles.resize(next());
    for (auto& ranges : engine->profiles) {
        for (auto const& port : engine->network->ports) {
            for (int bound = 0; bound < 3 && port.is_input; ++bound) {
                std::generate_n(std::back_inserter(ranges[port.name][bound]), next(), next);
            }
        }
    }
    return engine;
}

Runtime* new_runtime() {
    return make<Runtime>("VRuntime", nullptr, {
        {"setEngineHostCodeAllowed", [](Runtime* self, bool allowed) { self->allows_host_code = allowed; }},
        {"deserializeCudaEngine", deserialize},
        {"setErrorRecorder", [](Runtime* self, void* recorder) { self->recorder = recorder; }},
    });
}
