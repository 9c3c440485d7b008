// The stand-in execution context; part of tensorrt.cpp.

struct Context : Object {
    // Queued work and graphs fault once it is gone. Graphs also do once a shape tensor's values change
    // or, on full TensorRT, any shape.
    std::shared_ptr<int> generation = std::make_shared<int>();
    int profile = 0;
    bool user_managed = false;
    std::map<std::string, Shape> shapes;
    std::map<std::string, void*> addresses, allocators;
    void* scratch = nullptr;
    int64_t scratch_size = 0;
    std::map<std::string, Shape> enqueued_shapes;
    std::string enqueued_values;  // of the shape tensors
    long remembered = 0;  // TensorRT-RTX keeps memory for each change of shape

    std::string name;
    bool debug_sync = false, emits_profile = true, debug_unfused = false, listener_set = false;
    int nvtx_verbosity = 0;
    size_t persistent_cache_limit = 0;
    RuntimeConfig* config = nullptr;
    void *profiler = nullptr, *temporary_allocator = nullptr, *listener = nullptr;
    void *consumed = nullptr, *last_stream = nullptr;
    std::vector<void*> aux_streams;
    std::set<std::string> debugged;

    ~Context() {
        count("remembered_shapes", -remembered);
        if (!user_managed) standin_free(scratch);
        if (recorder) call<int>(recorder, "IErrorRecorder.decRefCount");
    }
    Engine const& engine() const { return *static_cast<Engine*>(parent); }

    Tensors inputs() {
        Tensors given;
        for (auto const& port : engine().network->ports) {
            if (!port.is_input) continue;
            Tensor& tensor = given[port.name] = {port.type, shapes.count(port.name) ? shapes[port.name] : port.shape};
            if (std::count(tensor.shape.begin(), tensor.shape.end(), -1)) throw std::runtime_error("no shape for " + port.name);
            if (port.is_shape_tensor) tensor.read(addresses.at(port.name));
        }
        return given;
    }
    Tensors infer() { return engine().network->compute(inputs(), false); }
    int64_t scratch_needed() {
        int64_t size = engine().least_scratch_size();
        for (auto const& [name, tensor] : inputs()) size += 64 * volume(tensor.shape);
        return std::min(size, engine().scratch_size(profile));
    }
    bool depends_on_data() {
        auto const all = infer();
        return std::any_of(all.begin(), all.end(), [](auto& each) { return volume(each.second.shape) < 0; });
    }
};

void check(int status) {
    if (status) throw std::runtime_error("CUDA error " + std::to_string(status));
}

int read_inputs(Network const& network, std::map<std::string, void*> const& addresses, Tensors& given) {
    for (auto const& port : network.ports) {
        if (!port.is_input || port.is_shape_tensor) continue;
        Tensor& tensor = given.at(port.name);
        char const* data = static_cast<char*>(addresses.at(port.name));
        size_t const size = port.format.size(tensor.shape) * size_of(port.type);
        if (uintptr_t(data) % 256) return 716;
        if (!reachable(data, size)) return 700;
        tensor.read(data, port.format);
        std::string clean(size, '\0');
        tensor.write(clean.data(), port.format);
        if (port.format.width > 1 && std::memcmp(clean.data(), data, size)) return 719;  // the padding is not zero
    }
    return 0;
}

void report_times(Context* self) {
    check(synchronize(self->last_stream));
    int layer = 0;
    for (auto const& node : self->engine().network->nodes) {
        call<void>(self->profiler, "IProfiler.reportLayerTime", node.name.c_str(), 0.25f * ++layer);
    }
}

// TensorRT-RTX reports only the unfused tensors, and from the host.
void report_tensors(Context* self, Tensors const& all, void* stream) {
    if (!self->listener) throw std::runtime_error("Assertion context.debugListener != nullptr failed");
    for (auto const& node : self->engine().network->nodes) {
        bool const unfused = self->debug_unfused && self->engine().debug_unfused;
        if (!unfused && (rtx() || !self->debugged.count(node.output))) continue;
        Tensor const& tensor = all.at(node.output);
        std::string host(volume(tensor.shape) * size_of(tensor.type) + 1, '\0');
        void* data = host.data();
        if (rtx()) tensor.write(data);
        else standin_alloc(&data, host.size()), submit(stream, [=] { return tensor.write(data), 0; }, nullptr);
        Dims const shape = dims(tensor.shape);
        call<bool>(self->listener, "IDebugListener.processDebugTensor", data,
                   number(rtx() ? "TensorLocation.kHOST" : "TensorLocation.kDEVICE"), data_type(tensor.type), &shape,
                   node.output.c_str(), stream);
        if (!rtx()) synchronize(stream), standin_free(data);
    }
}

void use_temporary_storage(Context* self, void* stream) {
    size_t const size = 16 * self->scratch_needed();
    void* data = call<void*>(self->temporary_allocator, "IGpuAllocator.allocateAsync", size, 256ul, 0, stream);
    if (!data) throw std::runtime_error("IGpuAllocator returned nullptr");
    submit(stream, [=] { return reachable(data, size) ? 0 : 700; }, nullptr);
    call<bool>(self->temporary_allocator, "IGpuAllocator.deallocateAsync", data, stream);
}

void allocate_outputs(Context* self, Tensors const& all, void* stream) {
    for (auto const& [name, allocator] : self->allocators) {
        if (!allocator) continue;
        Tensor const& tensor = all.at(name);
        size_t const size = self->engine().port(name).format.size(tensor.shape) * size_of(tensor.type);
        void*& address = self->addresses[name];
        address = call<void*>(allocator, "IOutputAllocator.reallocateOutputAsync", name.c_str(), address, size, 512ul, stream);
        if (!address) throw std::runtime_error("IOutputAllocator returned nullptr");
        Dims const shape = dims(tensor.shape);
        call<void>(allocator, "IOutputAllocator.notifyShape", name.c_str(), &shape);
    }
}

bool enqueue(Context* self, void* stream) try {
    if (!has_context()) throw std::runtime_error("no CUDA context is current");
    if (uintptr_t(stream) == 1 || !stream) log("kWARNING", "Using default stream in enqueueV3() may lead to performance issues");
    bool const captured = capturing(stream);
    if (self->fails("enqueueV3") || (captured && self->fails("enqueueV3 in a capture"))) return false;
    if (captured && injected("a wait in a capture")) {
        invalidate_capture(stream);
        throw std::runtime_error("operation not permitted when stream is capturing");
    }
    if (captured && self->enqueued_shapes != self->shapes) throw std::runtime_error("captured a deferred update");
    if (rtx() && self->enqueued_shapes != self->shapes && self->config->kernels->meets_new_shape()) {
        throw std::runtime_error("two contexts met a new shape at once, which crashes TensorRT-RTX");
    }
    if (rtx() && self->enqueued_shapes != self->shapes) {
        ++self->remembered, count("remembered_shapes", 1);
        count("cached_shapes", self->config->kernels->met.insert(self->shapes).second);
        if (!self->config->generic) count("specializations", self->config->kernels->specialized.insert(self->shapes).second);
    }
    self->enqueued_shapes = self->shapes;
    Network const* network = self->engine().network.get();
    for (auto const& port : network->ports) {
        if (!self->addresses[port.name] && !self->allocators[port.name]) throw std::runtime_error("no address for " + port.name);
        char const* const source = network->aliased(port.name);
        if (source && self->addresses[source] != self->addresses[port.name]) throw std::runtime_error(port.name + " is not at its input's address");
    }
    std::string values;
    for (auto const& port : network->ports) {
        if (!port.is_input || !port.is_shape_tensor) continue;
        values.append(static_cast<char*>(self->addresses[port.name]), volume(port.shape) * size_of(port.type));
    }
    if (std::exchange(self->enqueued_values, values) != values) check(synchronize(stream)), ++*self->generation;
    int64_t const needed = self->scratch_needed();
    if (self->scratch_size < needed) throw std::runtime_error("too little device memory");

    Tensors known = self->infer();
    bool const debugging = self->debug_unfused || !self->debugged.empty();
    if (debugging || self->depends_on_data()) {
        if (self->temporary_allocator && self->depends_on_data()) use_temporary_storage(self, stream);
        check(synchronize(stream));
        Tensors given = self->inputs();
        check(read_inputs(*network, self->addresses, given));
        known = network->compute(given, true);
        if (debugging) report_tensors(self, known, stream);
    }
    allocate_outputs(self, known, stream);

    // The inputs are read a step before the outputs are written.
    auto given = std::make_shared<Tensors>(self->inputs());
    auto read = [network, needed, given, addresses = self->addresses, scratch = self->scratch,
                 alive = std::weak_ptr(self->generation), then = *self->generation, tied = captured && !(rtx() && values.empty()),
                 engine = &self->engine(), refits = self->engine().refits]() {
        if (alive.expired() || engine->refits != refits || (tied && *alive.lock() != then) || !reachable(scratch, needed)) return 700;
        return read_inputs(*network, addresses, *given);
    };
    auto write = [network, given, addresses = self->addresses, alive = std::weak_ptr(self->generation)] {
        if (alive.expired()) return 700;
        Tensors const all = network->compute(*given, true);
        for (auto const& port : network->ports) {
            if (port.is_input) continue;
            void* data = addresses.at(port.name);
            if (uintptr_t(data) % 256) return 716;
            if (!reachable(data, port.format.size(all.at(port.name).shape) * size_of(port.type))) return 700;
            all.at(port.name).write(data, port.format);
        }
        return 0;
    };
    check(submit(stream, read, self->scratch));
    if (self->consumed) check(record(self->consumed, stream));
    self->aux_streams.resize(std::min<size_t>(self->aux_streams.size(), self->engine().aux_streams()));
    for (void* aux : std::exchange(self->aux_streams, {})) check(synchronize(aux)), count("aux_stream_uses", 1);
    check(submit(stream, write, self->scratch));
    self->last_stream = stream;
    if (self->profiler && self->emits_profile) report_times(self);
    return true;
} catch (std::exception const& error) {
    return self->error(error.what());
}

bool execute(Context* self, void* const* bindings) {
    if (rtx()) bindings += self->profile * self->engine().network->ports.size();
    for (auto const& port : self->engine().network->ports) self->addresses[port.name] = *bindings++;
    void* const own = reinterpret_cast<void*>(2);
    return enqueue(self, own) && !synchronize(own);
}

Context* new_context(Engine* engine, int strategy) {
    if (engine->fails("createExecutionContext")) return nullptr;
    auto* context = make<Context>("VExecutionContext", engine, {
        {"enqueueV3", enqueue},
        {"executeV2", execute},
        {"isStreamCapturable", [](Context* self, void*) { return !injected("isStreamCapturable") && !self->engine().streams; }},
        {"setInputShape", [](Context* self, char const* name, Dims const& given) {
            if (self->fails("setInputShape")) return false;
            auto const& bounds = self->engine().profiles[self->profile].at(name);
            for (int axis = 0; axis < given.rank && !self->engine().port(name).is_shape_tensor; ++axis) {
                if (given.sizes[axis] < bounds[0][axis] || given.sizes[axis] > bounds[2][axis]) return self->error("outside the profile");
            }
            *self->generation += self->shapes[name] != given.shape();
            return self->shapes[name] = given.shape(), true;
        }},
        {"setTensorAddress", [](Context* self, char const* name, void* data) {
            return !self->fails("setTensorAddress") && (self->addresses[name] = data, true);
        }},
        {"getTensorShape", [](Context* self, char const* name) { return dims(self->infer().at(name).shape); }},
        {"inferShapes", [](Context* self, int, char const**) {
            try {
                return self->infer(), 0;
            } catch (std::exception const& error) {
                return self->error(error.what()), -1;
            }
        }},
        {"setOptimizationProfileAsync", [](Context* self, int profile, void*) {
            return self->shapes.clear(), self->profile = profile, true;
        }},
        {"updateDeviceMemorySizeForShapes", [](Context* self) { return self->scratch_needed(); }},
        {"setDeviceMemory", [](Context* self, void* data) { self->scratch = data, self->scratch_size = INT64_MAX; }},
        {"setDeviceMemoryV2", [](Context* self, void* data, int64_t size) { self->scratch = data, self->scratch_size = size; }},
        {"getTensorStrides", [](Context* self, char const* name) {
            Shape strides = self->engine().port(name).format.strides(self->infer().at(name).shape);
            return strides.pop_back(), dims(strides);
        }},
        {"getMaxOutputSize", [](Context* self, char const* name) -> int64_t {
            Port const& port = self->engine().port(name);
            if (self->depends_on_data()) return 8 * volume(self->inputs().begin()->second.shape);
            return port.format.size(self->infer().at(name).shape) * size_of(port.type);
        }},
        {"setName", [](Context* self, char const* name) { self->name = name; }},
        {"getName", [](Context* self) { return self->name.c_str(); }},
        {"setDebugSync", [](Context* self, bool on) { self->debug_sync = on; }},
        {"getDebugSync", [](Context* self) { return self->debug_sync; }},
        {"setNvtxVerbosity", [](Context* self, int verbosity) { return self->nvtx_verbosity = verbosity, true; }},
        {"getNvtxVerbosity", [](Context* self) { return self->nvtx_verbosity; }},
        {"setPersistentCacheLimit", [](Context* self, size_t size) {
            if (rtx()) self->error("API is not supported");
            else self->persistent_cache_limit = size;
        }},
        {"getPersistentCacheLimit", [](Context* self) { return self->persistent_cache_limit; }},
        {"getRuntimeConfig", [](Context* self) { return self->config; }},
        {"setAuxStreams", [](Context* self, void** streams, int count) { self->aux_streams.assign(streams, streams + count); }},
        {"setInputConsumedEvent", [](Context* self, void* event) { return self->consumed = event, true; }},
        {"setErrorRecorder", [](Context* self, void* recorder) { self->recorder = recorder; }},
        {"getErrorRecorder", [](Context* self) { return self->recorder; }},
        {"setProfiler", [](Context* self, void* profiler) {
            if (profiler) self->profiler = profiler;
            else self->error("Parameter check failed, condition: (profiler) != nullptr");
        }},
        {"getProfiler", [](Context* self) { return self->fails("getProfiler") ? nullptr : self->profiler; }},
        {"setEnqueueEmitsProfile", [](Context* self, bool emits) { self->emits_profile = emits; }},
        {"reportToProfiler", [](Context* self) { return report_times(self), true; }},
        {"setOutputAllocator", [](Context* self, char const* name, void* allocator) { return self->allocators[name] = allocator, true; }},
        {"getOutputAllocator", [](Context* self, char const* name) { return self->allocators[name]; }},
        {"setTemporaryStorageAllocator", [](Context* self, void* allocator) { return self->temporary_allocator = allocator, true; }},
        {"getTemporaryStorageAllocator", [](Context* self) { return self->temporary_allocator; }},
        {"setDebugListener", [](Context* self, void* listener) {
            if (!listener && !rtx()) return self->error("Parameter check failed, condition: listener != nullptr");
            return self->listener = listener, self->listener_set = true;
        }},
        {"getDebugListener", [](Context* self) {
            if (rtx() && !self->listener_set) self->error("asked for a listener that was never set, which crashes TensorRT-RTX");
            return self->listener;
        }},
        {"setTensorDebugState", [](Context* self, char const* name, bool on) {
            on ? void(self->debugged.insert(name)) : void(self->debugged.erase(name));
            return true;
        }},
        {"getDebugState", [](Context* self, char const* name) { return self->debugged.count(name) > 0; }},
        {"setAllTensorsDebugState", [](Context* self, bool on) {
            self->debugged = on ? self->engine().debug_tensors : std::set<std::string>();
            return self->debug_unfused = on && number("VExecutionContext.setUnfusedTensorsDebugState") >= 0, true;
        }},
        {"setUnfusedTensorsDebugState", [](Context* self, bool on) { return self->debug_unfused = on, true; }},
        {"getUnfusedTensorsDebugState", [](Context* self) { return self->debug_unfused; }},
    });
    context->nvtx_verbosity = engine->verbosity;
    context->user_managed = strategy == number("ExecutionContextAllocationStrategy.kUSER_MANAGED");
    if (!context->user_managed) standin_alloc(&context->scratch, context->scratch_size = 1 << 22);
    return context;
}
