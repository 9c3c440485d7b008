// The TensorRT library that this process has opened, and its logger.
#pragma once

#include "trtcy/callback.hpp"
#include "trtcy/log.hpp"
#include "trtcy/process.hpp"
#include "trtcy/recorder.hpp"

#include <string>

namespace trtcy {

struct Library {
    Process* process = nullptr;
    std::string name;
    int32_t version = 0;
    Slots slots{};
    void* create_runtime = nullptr;
    void* create_refitter = nullptr;
    void* create_builder = nullptr;  // null in a lean library
    Log log;
    Callback logger{&log};
    // TensorRT keeps the first logger of a process, which may be another package's. Errors reach a
    // recorder regardless.
    Recorder recorder{log};

    // Call once `slots` is filled.
    void define_callbacks() {
        using namespace raw;
        require<ILogger_log>();
        logger.define<ILogger_getInterfaceInfo>(
            slots, [](void*) { return InterfaceInfo{"ILogger", 1, 0}; });
        logger.define<ILogger_log>(slots, [](void* self, Severity severity, char const* text) {
            Callback::owner<Log>(self).record(severity, text);
        });
        require<IErrorRecorder_reportError>();
        recorder.define(slots);
    }

    template <class Method>
    bool has() const {
        return slots[Method::id] >= 0;
    }

    // The method's slot.
    template <class Method>
    int require() const {
        if (!has<Method>()) {
            auto const [method, signature] = raw::declaration(Method::id);
            throw Failure("UnsupportedError", name + " has no " + method + " of type " + signature);
        }
        return slots[Method::id];
    }
};

}  // namespace trtcy
