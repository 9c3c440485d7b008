// The CUDA driver functions that hot paths and deleters call, through pointers found at run time.
#pragma once

#include "trtcy/process.hpp"

#include <cstddef>
#include <cstdint>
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

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kNotReady = 600;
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
    X(cuPointerGetAttribute, void*, int, void const*)                                            \
    X(cuStreamBeginCapture, CUstream, int)                                                       \
    X(cuStreamCreate, CUstream*, unsigned)                                                       \
    X(cuStreamDestroy, CUstream)                                                                 \
    X(cuStreamEndCapture, CUstream, CUgraph*)                                                    \
    X(cuStreamGetCaptureInfo, CUstream, int*, uint64_t*, CUgraph*, CUgraphNode const**, size_t*) \
    X(cuStreamGetCtx, CUstream, CUcontext*)                                                      \
    X(cuStreamIsCapturing, CUstream, int*)                                                       \
    X(cuStreamQuery, CUstream)                                                                   \
    X(cuStreamSynchronize, CUstream)                                                             \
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

    void check(int status, char const* action) const {
        if (status != 0) fail(status, action);
    }

    [[noreturn]] [[gnu::noinline]] void fail(int status, std::string const& action) const {
        char const *name = nullptr, *text = nullptr;
        cuGetErrorName(status, &name);
        cuGetErrorString(status, &text);
        throw Failure(status == kOutOfMemory ? "OutOfMemoryError" : "CudaError",
                      action + " failed with " + (name ? name : "an unknown error") + " (" +
                          std::to_string(status) + "): " + (text ? text : ""));
    }
};

// A GPU's primary context. It is retained for the life of the process.
struct Device {
    Driver const* driver = nullptr;
    CUcontext context = nullptr;
};

// Makes a device's context current, and restores the thread's own afterwards.
class Current {
  public:
    explicit Current(Device const* device) {
        if (!device) return;
        Driver const& driver = *device->driver;
        CUcontext before = nullptr;
        driver.check(driver.cuCtxGetCurrent(&before), "cuCtxGetCurrent");
        if (before == device->context) return;
        driver.check(driver.cuCtxPushCurrent(device->context), "cuCtxPushCurrent");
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

// Lets this thread allocate, free, poll and wait while a graph is being captured in global mode,
// as torch does. Without it, CUDA refuses those calls and invalidates that capture.
class Relaxed {
  public:
    explicit Relaxed(Device const* device) : device_(device) { exchange(); }
    ~Relaxed() { exchange(); }
    Relaxed(Relaxed const&) = delete;

  private:
    void exchange() {
        if (device_) device_->driver->cuThreadExchangeStreamCaptureMode(&mode_);
    }

    Device const* device_;
    int mode_ = kCaptureRelaxed;
};

// Everything that a call to the driver needs around it.
class Use {
  public:
    explicit Use(Device const* device)
        : driver_(*device->driver), call_(*driver_.process), current_(device) {}
    Driver const* operator->() const { return &driver_; }

  private:
    Driver const& driver_;
    Process::Call call_;
    Current current_;
};

#define TRTCY_CUDA(use, name, ...) (use)->check((use)->name(__VA_ARGS__), #name)

}  // namespace trtcy
