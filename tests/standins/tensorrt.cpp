// A stand-in for TensorRT and its ONNX parser, in the layout of whichever version the file in
// STANDIN_LAYOUT describes. A plan is a header, the profiles and the ONNX model itself.
#include "driver.hpp"
#include "network.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <memory>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

using namespace standin;

namespace {

int number(std::string const& name) {  // a slot, an enum value or a part of the version; -1 if absent
    static auto const& layout = *[] {
        auto* read = new std::map<std::string, int>;
        std::ifstream file(std::getenv("STANDIN_LAYOUT"));
        for (std::string key; file >> key;) file >> (*read)[key];
        return read;
    }();
    return layout.count(name) ? layout.at(name) : -1;
}

bool rtx() { return number("major") < 10; }

template <class Result, class... Arguments>
Result call(void* object, char const* method, Arguments... arguments) {
    void* function = (*static_cast<void***>(object))[number(method)];
    return reinterpret_cast<Result (*)(void*, Arguments...)>(function)(object, arguments...);
}

void* logger = nullptr;  // the first one wins

void log(char const* severity, std::string const& text) {
    call<void>(logger, "ILogger.log", number(std::string("Severity.") + severity), text.c_str());
}

// Serves as both the public object and its implementation.
struct Object {
    void** table;
    Object* implementation = this;
    Object* parent = nullptr;
    void* recorder = nullptr;
    int children = 0;

    bool error(std::string const& text) const {
        if (recorder) call<bool>(recorder, "IErrorRecorder.reportError", 3, text.c_str());
        else log("kERROR", text);
        return false;
    }
    // Status 1 fails the call. Status 2 only logs an error, and the call goes on.
    bool fails(char const* method) const {
        int const status = injected(method);
        if (status) error(std::string("injected failure in ") + method);
        return status == 1;
    }
};

struct Dims {
    int32_t rank;
    int64_t sizes[8];
    Shape shape() const { return {sizes, sizes + rank}; }
};

Dims dims(Shape const& shape) {
    Dims made{int32_t(shape.size())};
    std::copy(shape.begin(), shape.end(), made.sizes);
    return made;
}

struct Method {
    char const* name;
    void* function;
    template <class Lambda>
    Method(char const* name, Lambda lambda) : name(name), function(failing_in_turn<Lambda>(name, +lambda)) {}

    // In its turn, a method reports an error and gives null, false or zero.
    template <class Unique, class Result, class Self, class... Arguments>
    static void* failing_in_turn(char const* name, Result (*method)(Self*, Arguments...)) {
        static auto const real = method;
        static auto const label = name;
        if (real != method) std::abort();  // two functions of one type
        return reinterpret_cast<void*>(+[](Self* self, Arguments... arguments) -> Result {
            if (!turn(label)) return real(self, arguments...);
            self->error(std::string("injected failure in ") + label);
            return Result();
        });
    }
};

template <class T>
T* make(std::string const& type, Object* parent, std::initializer_list<Method> methods) {
    static void** const table = [&] {
        auto* slots = new void*[128];
        std::fill_n(slots, 128, reinterpret_cast<void*>(std::abort));
        slots[number(type + ".destructor") + 1] = reinterpret_cast<void*>(+[](T* self) {
            if (self->children) std::abort();  // undefined behaviour in TensorRT
            if (self->parent) __atomic_sub_fetch(&self->parent->children, 1, __ATOMIC_SEQ_CST);
            count("tensorrt_objects", -1);
            delete self;
        });
        for (auto const& method : methods) {
            if (int slot = number(type + "." + method.name); slot >= 0) slots[slot] = method.function;
        }
        return slots;
    }();
    T* made = new T;
    made->table = table;
    if ((made->parent = parent)) {
        __atomic_add_fetch(&parent->children, 1, __ATOMIC_SEQ_CST);
        made->recorder = parent->recorder;
    }
    count("tensorrt_objects", 1);
    return made;
}

struct Bytes : Object {
    std::string bytes;
};

Bytes* host_memory(std::string bytes) {
    auto* made = make<Bytes>("VHostMemory", nullptr, {
        {"data", [](Bytes* self) { return self->bytes.data(); }},
        {"size", [](Bytes* self) { return self->bytes.size(); }},
    });
    made->bytes = std::move(bytes);
    return made;
}

// For an object that its maker owns.
template <class T>
void drop(T* object) {
    delete object;
    count("tensorrt_objects", -1);
}

int data_type(int type) {
    static std::map<int, char const*> const names = {
        {kFloat, "kFLOAT"}, {kUint8, "kUINT8"}, {kInt8, "kINT8"}, {kInt32, "kINT32"},
        {kInt64, "kINT64"}, {kBool, "kBOOL"},   {kHalf, "kHALF"}, {kBfloat, "kBF16"},
        {kFp8, "kFP8"}};
    return number(std::string("DataType.") + names.at(type));
}

using Ranges = std::map<std::string, std::array<Shape, 3>>;  // by OptProfileSelector: min, opt, max

// The shapes of all tensors at one bound of a profile.
Tensors shapes_at(Network const& network, Ranges const& ranges, int bound) {
    Tensors inputs;
    for (auto const& port : network.ports) {
        if (!port.is_input) continue;
        Shape const given = ranges.count(port.name) ? ranges.at(port.name)[bound] : port.shape;
        inputs[port.name] = port.is_shape_tensor ? Tensor{port.type, port.shape, {given.begin(), given.end()}}
                                                 : Tensor{port.type, given};
    }
    return network.compute(inputs, false);
}

#include "plugins.inc"
#include "algorithms.inc"
#include "builder.inc"
#include "engine.inc"
#include "context.inc"
#include "inspector.inc"
#include "runtime.inc"
#include "refitter.inc"

}  // namespace

extern "C" {

int32_t getInferLibVersion() { return number("major") * 10000 + number("minor") * 100 + number("patch"); }
int32_t getInferLibBuildVersion() { return number("build"); }

void* createInferRuntime_INTERNAL(void* given, int32_t) {
    if (!logger) logger = given;
    if (!injected("createInferRuntime")) return new_runtime();
    log("kERROR", "injected failure in createInferRuntime");
    return reinterpret_cast<void*>(0xbad);  // as the lean libraries do
}

void* createInferBuilder_INTERNAL(void* given, int32_t) {
    if (!logger) logger = given;
    return turn(__func__) ? nullptr : new_builder();
}

void* getPluginRegistry() { return registry(); }
void standin_register_plugin(char const* name) { plugins().insert(name); }

void* createInferRefitter_INTERNAL(Engine* engine, void*, int32_t) { return turn(__func__) ? nullptr : new_refitter(engine); }
void* createNvOnnxParserRefitter_INTERNAL(Refitter* refitter, void*, int) { return turn(__func__) ? nullptr : new_parser_refitter(refitter); }
void* createNvOnnxParser_INTERNAL(Definition* network, void*, int) { return turn(__func__) ? nullptr : new_parser(network); }
}
