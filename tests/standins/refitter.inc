// The stand-in refitters; part of tensorrt.cpp.

struct Weights {
    int32_t type;
    void const* values;
    int64_t count;
};

struct Refitter : Object {
    std::map<std::string, void const*> staged;

    Engine& engine() const { return *static_cast<Engine*>(parent); }
    Tensors& weights() const { return engine().network->weights; }
    // A weight called "x.fused" is fused with the one called "x".
    bool misses(std::string const& name) const {
        auto const stem = name.substr(0, name.find(".fused"));
        return !staged.count(name) && (staged.count(stem) || staged.count(stem + ".fused"));
    }
    int list(int size, char const** names, bool only_missing) const {
        int count = 0;
        for (auto const& [name, weight] : weights()) {
            if (weight.type == kInt64 || (only_missing && !misses(name))) continue;
            if (count < size) names[count] = name.c_str();
            ++count;
        }
        return count;
    }
};

struct ParserRefitter : Object {
    std::map<std::string, std::string> values;
};

Refitter* new_refitter(Engine* engine) {
    return make<Refitter>("VRefitter", engine, {
        {"setErrorRecorder", [](Refitter* self, void* recorder) { self->recorder = recorder; }},
        {"getAllWeights", [](Refitter* self, int size, char const** names) { return self->list(size, names, false); }},
        {"getMissingWeights", [](Refitter* self, int size, char const** names) { return self->list(size, names, true); }},
        {"getWeightsPrototype", [](Refitter* self, char const* name) {
            Tensor const& weight = self->weights().at(name);
            return Weights{data_type(weight.type), nullptr, volume(weight.shape)};
        }},
        {"setNamedWeights", [](Refitter* self, char const* name, Weights given) { return self->staged[name] = given.values, true; }},
        {"refitCudaEngine", [](Refitter* self) {
            if (self->list(0, nullptr, true)) return self->error("weights are missing");
            ++self->engine().refits;
            for (auto const& [name, values] : self->staged) {
                self->weights().at(name).read(values);
                if (self->fails("refitCudaEngine")) return false;
            }
            return true;
        }},
    });
}

ParserRefitter* new_parser_refitter(Refitter* refitter) {
    return make<ParserRefitter>("IParserRefitter", refitter, {
        {"getNbErrors", [](ParserRefitter*) { return 0; }},
        {"refitFromBytes", [](ParserRefitter* self, char const* model, size_t size, char const*) {
            auto* refitter = static_cast<Refitter*>(self->parent);
            Network const given({model, size});
            for (auto const& [name, weight] : refitter->weights()) {
                if (!given.weights.count(name)) return self->error("Only successfully refitted some weights");
                std::string& bytes = self->values[name] = std::string(8 * volume(weight.shape), '\0');
                given.weights.at(name).write(bytes.data());
                refitter->staged[name] = bytes.data();
            }
            return true;
        }},
    });
}
