// Counted references to CUDA streams, events and memory.
#pragma once

#include "trtcy/cuda.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

namespace trtcy {

template <class Handle>
class Resource {
  public:
    explicit operator bool() const { return bool(self_); }
    Handle get() const { return static_cast<Handle>(self_.get()); }
    bool shared() const { return self_.use_count() > 1; }
    void reset() { auto dropped = std::move(self_); }  // empty before the deleter frees the GIL

  protected:
    template <class Destroy>
    void own(Device const* device, Handle handle, Destroy destroy) {
        device_ = device;
        self_ = {handle, [device, destroy](Handle self) {
                     device->driver->process->dispose(
                         [&] { destroy_on(device, [&] { destroy(self); }); });
                 }};
    }

    Device const* device_ = nullptr;
    std::shared_ptr<void> self_;
};

inline bool finished(Use const& cuda, int status, char const* action) {
    if (status != kNotReady) cuda.check(status, action);
    return status == 0;
}

// The null, legacy and per-thread streams.
inline bool is_default(CUstream stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

inline bool is_capturing(Device const* device, CUstream stream) {
    if (reinterpret_cast<uintptr_t>(stream) <= 1) return false;  // these cannot be captured
    Use cuda(device);
    int status = 0;
    TRTCY_CUDA(cuda, cuStreamIsCapturing, stream, &status);
    return status != 0;
}

// A number for the capture that the stream is part of, or 0.
inline uint64_t capture_id(Device const* device, CUstream stream) {
    if (!is_capturing(device, stream)) return 0;
    Use cuda(device);
    int status = 0;
    uint64_t id = 0;
    TRTCY_CUDA(cuda, cuStreamGetCaptureInfo, stream, &status, &id, nullptr, nullptr, nullptr);
    if (status != /* active */ 1) throw Failure("CudaError", "the stream's capture has failed");
    return id + 1;
}

// Has CUDA call `ended` once the graph that the stream is captured into, its copies and their
// launches are all gone.
inline void tie_to_capture(Device const* device, CUstream stream, void (*ended)(void*),
                           void* data) {
    Use cuda(device);
    int status = 0;
    CUgraph graph = nullptr;
    CUuserObject object;
    TRTCY_CUDA(cuda, cuStreamGetCaptureInfo, stream, &status, nullptr, &graph, nullptr, nullptr);
    TRTCY_CUDA(cuda, cuUserObjectCreate, &object, data, ended, 1, /* asynchronous */ 1);
    TRTCY_CUDA(cuda, cuGraphRetainUserObject, graph, object, 1, /* move */ 1);
}

inline bool belongs_to(Device const* device, CUstream stream) {
    if (is_default(stream)) return true;
    Use cuda(device);
    CUcontext context;
    TRTCY_CUDA(cuda, cuStreamGetCtx, stream, &context);
    return context == device->context;
}

inline bool query(Device const* device, CUstream stream) {
    Use cuda(device);
    Relaxed relaxed(device);
    return finished(cuda, cuda->cuStreamQuery(stream), "cuStreamQuery");
}

inline void synchronize(Device const* device, CUstream stream) {
    Use cuda(device);
    Relaxed relaxed(device);
    TRTCY_CUDA(cuda, cuStreamSynchronize, stream);
}

inline void synchronize_device(Device const* device) {
    Use cuda(device);
    Relaxed relaxed(device);
    cuda.check(cuda->cuCtxSynchronize(), "cuCtxSynchronize");
}

// Whether the GPU reaches this host memory at the same address. It must lie within one pinned
// range, as CUDA refuses a copy that spans two.
inline bool is_pinned(Device const* device, char const* data, size_t size) {
    int attributes[] = {/* device pointer */ 3, /* range start */ 11, /* range size */ 12};
    char const *on_device = nullptr, *start = nullptr;
    size_t length = 0;
    void* answers[] = {&on_device, &start, &length};
    Use cuda(device);
    // The query of one attribute fails for pageable memory, which compute-sanitizer would report.
    TRTCY_CUDA(cuda, cuPointerGetAttributes, 3, attributes, answers, data);
    return on_device == data && data + size <= start + length;
}

inline void copy_async(Device const* device, void* to, void const* from, size_t size,
                       CUstream stream) {
    Use cuda(device);
    TRTCY_CUDA(cuda, cuMemcpyAsync, to, from, size, stream);
}

inline void zero_async(Device const* device, void* data, size_t size, CUstream stream) {
    Use cuda(device);
    TRTCY_CUDA(cuda, cuMemsetD8Async, data, 0, size, stream);
}

// A stream that does not synchronize with the default stream.
struct OwnedStream : Resource<CUstream> {
    static OwnedStream create(Device const* device) {
        Use cuda(device);
        CUstream handle;
        TRTCY_CUDA(cuda, cuStreamCreate, &handle, /* non-blocking */ 1);
        OwnedStream stream;
        stream.own(device, handle, cuda->cuStreamDestroy);
        return stream;
    }
};

struct OwnedEvent : Resource<CUevent> {
    static OwnedEvent create(Device const* device, bool timing) {
        Use cuda(device);
        CUevent handle;
        TRTCY_CUDA(cuda, cuEventCreate, &handle, timing ? 0 : /* disable timing */ 2);
        OwnedEvent event;
        event.own(device, handle, cuda->cuEventDestroy);
        return event;
    }

    void record(CUstream stream) const {
        Use cuda(device_);
        TRTCY_CUDA(cuda, cuEventRecord, get(), stream);
    }
    // Makes later work on `stream` wait for the work that was recorded.
    void precede(CUstream stream) const {
        Use cuda(device_);
        TRTCY_CUDA(cuda, cuStreamWaitEvent, stream, get(), 0);
    }
    bool query() const {
        Use cuda(device_);
        Relaxed relaxed(device_);
        return finished(cuda, cuda->cuEventQuery(get()), "cuEventQuery");
    }
    // As `query`, but a failure counts as an end, as no work outlasts one.
    bool ended() const noexcept {
        try {
            return !*this || query();
        } catch (Failure const&) {
            return true;
        }
    }
    void synchronize() const {
        Use cuda(device_);
        Relaxed relaxed(device_);
        TRTCY_CUDA(cuda, cuEventSynchronize, get());
    }
    // As `synchronize`, but false after some milliseconds. It spins as the driver does, or with
    // `naps` leaves the core to others.
    bool await_briefly(bool naps) const {
        auto const end = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
        Use cuda(device_);
        Relaxed relaxed(device_);
        while (!finished(cuda, cuda->cuEventQuery(get()), "cuEventQuery")) {
            if (std::chrono::steady_clock::now() > end) return false;
            naps ? void(usleep(100)) : std::this_thread::yield();
        }
        return true;
    }
    // As `synchronize`, for a destructor.
    void synchronize_quietly() const noexcept {
        if (*this) device_->driver->process->dispose([&] { synchronize(); });
    }
    float milliseconds_since(OwnedEvent const& start) const {
        Use cuda(device_);
        float elapsed;
        TRTCY_CUDA(cuda, cuEventElapsedTime, &elapsed, start.get(), get());
        return elapsed;
    }
};

class Memory : public Resource<void*> {
  public:
    static Memory on_device(Device const* device, size_t size) {
        Use cuda(device);
        Relaxed relaxed(device);
        void* data;
        if (int status = cuda->cuMemAlloc(&data, std::max<size_t>(size, 1))) {
            device->fail(status, "allocating " + std::to_string(size) + " bytes of device memory");
        }
        return Memory(device, data, size, cuda->cuMemFree);
    }

    // Usable by later work on `stream`. It is freed after the work that is then on `release`.
    static Memory pooled(Device const* device, CUmemoryPool pool, size_t size, CUstream stream,
                         CUstream release) {
        Use cuda(device);
        Relaxed relaxed(device);
        void* data;
        if (int status =
                cuda->cuMemAllocFromPoolAsync(&data, std::max<size_t>(size, 1), pool, stream)) {
            device->fail(status, "allocating " + std::to_string(size) + " bytes of device memory");
        }
        auto const free = cuda->cuMemFreeAsync;
        return Memory(device, data, size, [=](void* self) { free(self, release); });
    }

    // Pins the caller's memory, which must outlive the result.
    static Memory registered(Device const* device, char* data, size_t size, bool writable) {
        Use cuda(device);
        Relaxed relaxed(device);
        unsigned const flags = /* portable and mapped */ 3 | (writable ? 0 : /* read-only */ 8);
        if (int status = cuda->cuMemHostRegister(data, size, flags)) {
            device->fail(status, "pinning " + std::to_string(size) + " bytes");
        }
        return Memory(device, data, size, cuda->cuMemHostUnregister);
    }

    // The GPU reads and writes it at the same address as the host.
    static Memory pinned(Device const* device, size_t size) {
        Use cuda(device);
        Relaxed relaxed(device);
        void* data;
        if (int status = cuda->cuMemHostAlloc(&data, size, /* portable and mapped */ 3)) {
            device->fail(status, "allocating " + std::to_string(size) + " bytes of pinned memory");
        }
        return Memory(device, data, size, cuda->cuMemFreeHost);
    }

    Memory() = default;
    char* data() const { return static_cast<char*>(get()); }
    size_t size() const { return self_ ? size_ : 0; }

  private:
    template <class Free>
    Memory(Device const* device, void* data, size_t size, Free free) : size_(size) {
        own(device, data, free);
    }

    size_t size_ = 0;
};

}  // namespace trtcy
