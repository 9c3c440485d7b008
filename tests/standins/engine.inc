// What the stand-in engine knows; part of tensorrt.cpp.

struct Engine : Object {
    std::unique_ptr<Network> network;
    std::vector<Ranges> profiles;
    int verbosity;
    std::set<std::string> debug_tensors;
    bool debug_unfused = false, refittable = false, stripped = false, streams = false, has_narrow_values = false;
    int64_t budget = INT64_MAX;  // for its weights
    std::string name;
    int refits = 0;  // earlier graphs and queued work fault after one
    std::vector<int32_t> narrow_values;

    Port const& port(std::string const& name) const {
        return *std::find_if(network->ports.begin(), network->ports.end(), [&](auto& port) { return port.name == name; });
    }
    // One for each output after the first.
    int aux_streams() const {
        return std::count_if(network->ports.begin(), network->ports.end(), [](auto& port) { return !port.is_input; }) - 1;
    }
    int64_t streamable_size() const {
        int64_t size = 0;
        for (auto const& [name, weight] : network->weights) size += streams * volume(weight.shape) * size_of(weight.type);
        return size;
    }
    // The weights that are not on the GPU pass through the scratch memory.
    int64_t least_scratch_size() const { return budget < streamable_size() ? 8192 : 1024; }
    int64_t scratch_size(int profile) const {
        int64_t size = least_scratch_size();
        for (auto const& [name, bounds] : profiles.at(profile)) size += 64 * std::abs(volume(bounds[2]));
        return size;
    }
};

struct Kernels : Object {
    bool compiled = false;
    size_t loaded = 0;  // how many shapes the bytes that it was given had
    std::set<std::map<std::string, Shape>> specialized, met;  // it keeps memory for each that it has met
    std::atomic<int> new_shapes{0};
    ~Kernels() { count("cached_shapes", -long(met.size())); }

    // Takes a moment, and says whether another context did the same meanwhile.
    bool meets_new_shape() {
        int const mine = ++new_shapes;
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        return new_shapes != mine;
    }
};

struct RuntimeConfig : Object {
    Kernels* kernels = nullptr;
    int strategy = 0;
    bool generic = false;
};
