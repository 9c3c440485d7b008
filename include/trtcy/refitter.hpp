// TensorRT's refitter, and the ONNX parser's.
#pragma once

#include "trtcy/runtime.hpp"

namespace trtcy::nvinfer1 {

struct IRefitter : Object {
    static IRefitter createInferRefitter(ICudaEngine const& engine) {
        IRefitter origin;
        static_cast<Object&>(origin) = engine;
        origin.open();
        Library& library = *origin.library_;
        if (!library.create_refitter)
            throw Failure("UnsupportedError", library.name + " has no refitter");
        IRefitter refitter;
        {
            Scope scope(origin);
            void* made = reinterpret_cast<void* (*)(void*, void*, int32_t)>(
                library.create_refitter)(engine.get(), library.logger.as(), library.version);
            if (!made || scope.watch.saw_error()) scope.fail("createInferRefitter");
            refitter = origin.own<IRefitter>(made);
        }
        refitter.call<VRefitter_setErrorRecorder>(library.recorder.get());
        return refitter;
    }

    std::vector<std::string> getAllWeights() const { return list<VRefitter_getAllWeights>(); }
    std::vector<std::string> getMissingWeights() const {
        return list<VRefitter_getMissingWeights>();
    }
    Weights getWeightsPrototype(char const* name) const {
        return call<VRefitter_getWeightsPrototype>(name);
    }
    // The values are borrowed until the refit has ended.
    void setNamedWeights(char const* name, Weights weights) const {
        require<VRefitter_setNamedWeights>(name, weights);
    }
    void refitCudaEngine() const { require<VRefitter_refitCudaEngine>(); }

  private:
    template <class Method>
    std::vector<std::string> list() const {
        std::vector<char const*> names(call<Method>(0, static_cast<char const**>(nullptr)));
        if (!names.empty()) call<Method>(int32_t(names.size()), names.data());
        std::vector<std::string> copies;
        for (char const* name : names) copies.emplace_back(name ? name : "");
        return copies;
    }
};

}  // namespace trtcy::nvinfer1

namespace trtcy::nvonnxparser {

struct IParserRefitter : Object {
    static IParserRefitter createParserRefitter(nvinfer1::IRefitter const& refitter, void* entry,
                                                int version) {
        IParserRefitter origin;
        static_cast<Object&>(origin) = refitter;
        Scope scope(origin.open());
        int const destructor = origin.library_->require<raw::IParserRefitter_destructor>();
        void* made = reinterpret_cast<void* (*)(void*, void*, int)>(entry)(
            refitter.get(), origin.library_->logger.as(), version);
        if (!made) scope.fail("createParserRefitter");
        return origin.own<IParserRefitter>(made, {}, destructor);
    }

    // Despite its name, it only sets the weights, which it owns. `path` tells where the side files
    // are, and may be null.
    void refitFromBytes(void const* model, size_t size, char const* path) const {
        using namespace raw;
        Scope scope(open());
        if (invoke<IParserRefitter_refitFromBytes>(get(), model, size, path) &&
            !scope.watch.saw_error())
            return;
        std::string reasons;
        for (int i = 0; i < std::min(invoke<IParserRefitter_getNbErrors>(get()), 8); ++i) {
            char const* text =
                invoke<IParserError_desc>(invoke<IParserRefitter_getError>(get(), i));
            reasons += std::string(text ? text : "") + "\n";
        }
        throw Failure("LibraryError", reasons + scope.watch.text());
    }
};

}  // namespace trtcy::nvonnxparser
