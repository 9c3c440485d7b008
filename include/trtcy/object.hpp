// A counted reference to one of TensorRT's objects, and calls to it through the version's table.
#pragma once

#include "trtcy/library.hpp"

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

namespace trtcy {

// Copies share the object, which holds the objects that must outlive it. The order in which
// Python drops its references is therefore irrelevant.
class Object {
  public:
    explicit operator bool() const { return self_.get() != nullptr; }
    void reset() { auto dropped = std::move(self_); }  // empty before the deleter frees the GIL

    template <class Raw = void>
    Raw* get() const {
        return static_cast<Raw*>(self_.get());
    }

  protected:
    // One call: the GPU's context is current, and the errors that TensorRT logs are collected.
    struct Scope {
        Process::Call call;
        Current current;
        Relaxed relaxed;  // TensorRT allocates and waits where it likes
        Log::Watch watch;
        Device const* device;

        explicit Scope(Object const& object)
            : call(*object.library_->process),
              current(object.device_),
              relaxed(object.device_),
              watch(object.library_->log),
              device(object.device_) {
            if (device) device->require_whole();
        }

        [[noreturn]] void fail(char const* label) const {
            if (device && device->is_broken()) device->require_whole();
            std::string const text = watch.text();
            throw Failure("LibraryError",
                          std::string(label) + " failed" + (text.empty() ? "" : ": " + text));
        }
    };

    template <class Method>
    bool has() const {
        return open().library_->has<Method>();
    }

    template <class Method, class... Arguments>
    decltype(auto) invoke(void const* object, Arguments&&... arguments) const {
        void* target = const_cast<void*>(object);
        // A public object is a virtual table and a pointer to its implementation.
        if (Method::indirect) target = static_cast<void**>(target)[1];
        void* function = (*static_cast<void***>(target))[library_->require<Method>()];
        return reinterpret_cast<typename Method::Function>(function)(
            target, std::forward<Arguments>(arguments)...);
    }

    // Calls a method. An error in the log is a failure, whatever the method returns.
    template <class Method, class... Arguments>
    auto call(Arguments&&... arguments) const {
        Scope scope(open());
        if constexpr (std::is_void_v<decltype(invoke<Method>(get(), arguments...))>) {
            invoke<Method>(get(), arguments...);
            if (scope.watch.saw_error()) scope.fail(Method::label);
        } else {
            auto result = invoke<Method>(get(), arguments...);
            if (scope.watch.saw_error()) scope.fail(Method::label);
            return result;
        }
    }

    // As `call`, for a method whose false or null result is a failure too.
    template <class Method, class... Arguments>
    auto require(Arguments&&... arguments) const {
        Scope scope(open());
        auto result = invoke<Method>(get(), arguments...);
        if (!result || scope.watch.saw_error()) scope.fail(Method::label);
        return result;
    }

    // As `require`, for a method that returns a new object. That object holds this one and `kept`.
    template <class Child, class Method, class... Arguments>
    Child create(std::shared_ptr<void> kept, Arguments&&... arguments) const {
        return create_under<Child, Method>(*this, std::move(kept), arguments...);
    }

    // As `create`, for an object that holds `parent` in place of this one.
    template <class Child, class Method, class... Arguments>
    Child create_under(Object const& parent, std::shared_ptr<void> kept,
                       Arguments&&... arguments) const {
        Child child;  // outlives the scope, so that a failed one is deleted outside it
        Scope scope(open());
        if (void* made = invoke<Method>(get(), arguments...))
            child = parent.own<Child>(made, std::move(kept));
        if (!child || scope.watch.saw_error()) scope.fail(Method::label);
        return child;
    }

    // The destructor that also frees is the second of a class's two.
    template <class Child>
    Child own(void* object, std::shared_ptr<void> kept = {}, int destructor_slot = 0) const {
        // It holds `kept` too, as it may run at exit, after the deleter is gone.
        auto destroy = [object, device = device_, destructor_slot, kept] {
            destroy_on(device, [&] {
                if (device && device->is_broken()) return void(new auto(kept));  // both stay for good
                void* destructor = (*static_cast<void***>(object))[destructor_slot + 1];
                reinterpret_cast<void (*)(void*)>(destructor)(object);
            });
        };
        Process* process = library_->process;
        uint64_t const ticket = device_ ? process->remember(destroy) : 0;
        auto deleter = [process, ticket, destroy, parent = self_](void*) {
            process->dispose([&] {
                if (ticket) process->forget(ticket);
                destroy();
            });
        };
        return wrap<Child>({object, deleter});
    }

    // An object that this one owns.
    template <class Child>
    Child part(void const* object) const {
        return wrap<Child>({self_, const_cast<void*>(object)});
    }

    template <class Child>
    Child wrap(std::shared_ptr<void> self) const {
        Child child;
        Object& base = child;
        base.library_ = library_;
        base.device_ = device_;
        base.self_ = std::move(self);
        return child;
    }

    // Calls one of the library's C entry points, such as createInferRuntime_INTERNAL.
    template <class Child>
    static Child create_root(Library* library, Device const* device, void* entry,
                             char const* label) {
        if (!entry)
            throw Failure("UnsupportedError",
                          library->name + " is a lean library: it has no " + label);
        Object origin;
        origin.library_ = library;
        origin.device_ = device;
        Scope scope(origin);
        void* made = reinterpret_cast<void* (*)(void*, int32_t)>(entry)(library->logger.as(),
                                                                        library->version);
        // After an error, some versions return a pointer that is neither null nor an object.
        if (!made || scope.watch.saw_error()) scope.fail(label);
        return origin.own<Child>(made);
    }

    Object const& open() const {
        if (!self_) throw Failure("ClosedError", "the TensorRT object is closed");
        return *this;
    }

    Library* library_ = nullptr;
    Device const* device_ = nullptr;  // null for the builder's objects
    std::shared_ptr<void> self_;
};

}  // namespace trtcy
