// The CUDA driver functions that hot paths and deleters call, through pointers found at run time.
#pragma once

#include "trtcy/process.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUmemPoolHandle_st;
struct CUstream_st;
struct CUuserObject_st;

namespace trtcy {

using CUcontext = CUctx_st*;
using CUevent = CUevent_st*;
using CUfunction = CUfunc_st*;
using CUgraph = CUgraph_st*;
using CUgraphExec = CUgraphExec_st*;
using CUgraphNode = CUgraphNode_st*;
using CUmemoryPool = CUmemPoolHandle_st*;
using CUstream = CUstream_st*;
using CUuserObject = CUuserObject_st*;

// The signatures below are those of this CUDA version, which cuGetProcAddress is asked for.
constexpr int kDriverApiVersion = 12000;

constexpr int kOutOfMemory = 2, kNotReady = 600;
constexpr int kCaptureThreadLocal = 1, kCaptureRelaxed = 2;

struct KernelNodeParams {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void** parameters;
    void** extra;
    void* kernel;
    CUcontext context;
};

#define TRTCY_DRIVER_FUNCTIONS(X)                                                                \
    X(cuCtxGetCurrent, CUcontext*)                                                               \
    X(cuCtxPopCurrent, CUcontext*)                                                               \
    X(cuCtxPushCurrent, CUcontext)                                                               \
    X(cuCtxSynchronize, void)                                                                    \
    X(cuEventCreate, CUevent*, unsigned)                                                         \
    X(cuEventDestroy, CUevent)                                                                   \
    X(cuEventElapsedTime, float*, CUevent, CUevent)                                              \
    X(cuEventQuery, CUevent)                                                                     \
    X(cuEventRecord, CUevent, CUstream)                                                          \
    X(cuEventSynchronize, CUevent)                                                               \
    X(cuGetErrorName, int, char const**)                                                         \
    X(cuGetErrorString, int, char const**)                                                       \
    X(cuGraphAddChildGraphNode, CUgraphNode*, CUgraph, CUgraphNode const*, size_t, CUgraph)      \
    X(cuGraphDestroy, CUgraph)                                                                   \
    X(cuGraphExecDestroy, CUgraphExec)                                                           \
    X(cuGraphExecKernelNodeSetParams, CUgraphExec, CUgraphNode, KernelNodeParams const*)         \
    X(cuGraphGetNodes, CUgraph, CUgraphNode*, size_t*)                                           \
    X(cuGraphInstantiateWithFlags, CUgraphExec*, CUgraph, unsigned long long)                    \
    X(cuGraphLaunch, CUgraphExec, CUstream)                                                      \
    X(cuGraphRetainUserObject, CUgraph, CUuserObject, unsigned, unsigned)                        \
    X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
      unsigned, CUstream, void**, void**)                                                        \
    X(cuMemAlloc, void**, size_t)                                                                \
    X(cuMemAllocFromPoolAsync, void**, size_t, CUmemoryPool, CUstream)                           \
    X(cuMemFree, void*)                                                                          \
    X(cuMemFreeAsync, void*, CUstream)                                                           \
    X(cuMemFreeHost, void*)                                                                      \
    X(cuMemHostAlloc, void**, size_t, unsigned)                                                  \
    X(cuMemHostRegister, void*, size_t, unsigned)                                                \
    X(cuMemHostUnregister, void*)                                                                \
    X(cuMemcpyAsync, void*, void const*, size_t, CUstream)                                       \
    X(cuMemsetD8Async, void*, unsigned char, size_t, CUstream)                                   \
    X(cuPointerGetAttributes, unsigned, int*, void**, void const*)                               \
    X(cuStreamBeginCapture, CUstream, int)                                                       \
    X(cuStreamCreate, CUstream*, unsigned)                                                       \
    X(cuStreamDestroy, CUstream)                                                                 \
    X(cuStreamEndCapture, CUstream, CUgraph*)                                                    \
    X(cuStreamGetCaptureInfo, CUstream, int*, uint64_t*, CUgraph*, CUgraphNode const**, size_t*) \
    X(cuStreamGetCtx, CUstream, CUcontext*)                                                      \
    X(cuStreamIsCapturing, CUstream, int*)                                                       \
    X(cuStreamQuery, CUstream)                                                                   \
    X(cuStreamSynchronize, CUstream)                                                             \
    X(cuStreamUpdateCaptureDependencies, CUstream, CUgraphNode*, size_t, unsigned)               \
    X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                            \
    X(cuThreadExchangeStreamCaptureMode, int*)                                                   \
    X(cuUserObjectCreate, CUuserObject*, void*, void (*)(void*), unsigned, unsigned)

struct Driver {
    Process* process = nullptr;
#define X(name, ...) int (*name)(__VA_ARGS__) = nullptr;
    TRTCY_DRIVER_FUNCTIONS(X)
#undef X

    // `find` gives the address of a function, or null, which ends the search.
    bool bind(void* (*find)(char const* name)) {
#define X(name, ...) \
    if (!(name = reinterpret_cast<decltype(name)>(find(#name)))) return false;
        TRTCY_DRIVER_FUNCTIONS(X)
#undef X
        return true;
    }

    std::string describe(int status) const {
        char const *name = nullptr, *text = nullptr;
        cuGetErrorName(status, &name);
        cuGetErrorString(status, &text);
        return std::string(name ? name : "an unknown error") + " (" + std::to_string(status) +
               "): " + (text ? text : "");
    }
};

// The errors after which CUDA runs nothing more in the process: an uncorrectable or contained
// memory error, a kernel that timed out or asserted, and one that faulted.
inline bool is_sticky(int status) {
    return status == 214 || status == 226 || status == 700 || status == 702 || status == 710 ||
           (status >= 714 && status <= 719) || status == 721;
}

inline bool is_about_a_capture(int status) { return status >= 900 && status <= 908; }
constexpr char const* kCaptureAdvice =
    ". Some thread is capturing a CUDA graph, and CUDA has no way to do this meanwhile; repeat it "
    "once the capture has ended";

// A GPU's primary context. It is retained for the life of the process.
class Device {
  public:
    Driver const* driver = nullptr;
    CUcontext context = nullptr;

    // A failed call may have been meant to order or to await some work. So all work is awaited
    // before the error is thrown, and no caller has to keep alive what it had lent to the GPU.
    void check(int status, char const* action) const {
        if (status == 0) return;
        if (!is_sticky(status) && !is_about_a_capture(status)) quiesce();
        fail(status, action);
    }

    [[noreturn]] [[gnu::noinline]] void fail(int status, std::string const& action) const {
        note(status);
        require_whole();
        throw Failure(status == kOutOfMemory ? "OutOfMemoryError" : "CudaError",
                      action + " failed with " + driver->describe(status) +
                          (is_about_a_capture(status) ? kCaptureAdvice : ""));
    }

    void require_whole() const {
        if (int const status = fault_.load(std::memory_order_relaxed)) {
            throw Failure("CudaError",
                          "a fault on the GPU has broken CUDA for this process, which must be "
                          "restarted. The fault was " +
                              driver->describe(status));
        }
    }

    // Asks the driver, as only TensorRT or another library may have heard of a fault. The context
    // must be current.
    bool is_broken() const {
        if (fault_) return true;
        CUevent event;
        int const status = driver->cuEventCreate(&event, /* disable timing */ 2);
        status == 0 ? void(driver->cuEventDestroy(event)) : note(status);
        return fault_;
    }

  private:
    void note(int status) const {
        if (is_sticky(status) && !fault_.exchange(status)) driver->process->on_fault();
    }

    [[gnu::noinline]] void quiesce() const {
        CUcontext popped;
        if (driver->cuCtxPushCurrent(context) != 0) return;
        note(driver->cuCtxSynchronize());
        driver->cuCtxPopCurrent(&popped);
    }

    mutable std::atomic<int> fault_{0};
};

// Makes a device's context current, and restores the thread's own afterwards.
class Current {
  public:
    explicit Current(Device const* device) {
        if (!device) return;
        Driver const& driver = *device->driver;
        CUcontext before = nullptr;
        device->check(driver.cuCtxGetCurrent(&before), "cuCtxGetCurrent");
        if (before == device->context) return;
        device->check(driver.cuCtxPushCurrent(device->context), "cuCtxPushCurrent");
        pushed_ = &driver;
    }
    ~Current() {
        CUcontext popped;
        if (pushed_) pushed_->cuCtxPopCurrent(&popped);
    }
    Current(Current const&) = delete;

  private:
    Driver const* pushed_ = nullptr;
};

// Lets this thread allocate, free, poll and wait while any thread captures a graph in global mode,
// as torch does. Without it, CUDA refuses those calls and invalidates that capture.
class Relaxed {
  public:
    explicit Relaxed(Device const* device) : device_(device) { exchange(); }
    ~Relaxed() { exchange(); }
    Relaxed(Relaxed const&) = delete;

  private:
    void exchange() {
        if (device_ && device_->driver->cuThreadExchangeStreamCaptureMode(&mode_) != 0) {
            device_ = nullptr;  // there is nothing to restore
        }
    }

    Device const* device_;
    int mode_ = kCaptureRelaxed;
};

// Runs a deleter in a device's context. It has no second chance, so it takes one now if the context
// could not be made current.
template <class Destroy>
void destroy_on(Device const* device, Destroy&& destroy) {
    std::optional<Current> current;
    try {
        current.emplace(device);
    } catch (Failure const&) {
        current.emplace(device);
    }
    Relaxed relaxed(device);
    destroy();
}

// Everything that a call to the driver needs around it.
class Use {
  public:
    explicit Use(Device const* device)
        : device_(*device), call_(*device->driver->process), current_(device) {
        device->require_whole();
    }
    Driver const* operator->() const { return device_.driver; }
    void check(int status, char const* action) const { device_.check(status, action); }

  private:
    Device const& device_;
    Process::Call call_;
    Current current_;
};

#define TRTCY_CUDA(use, name, ...) (use).check((use)->name(__VA_ARGS__), #name)

}  // namespace trtcy
