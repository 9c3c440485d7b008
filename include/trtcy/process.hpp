// What native code may still do at exit and in a forked child.
#pragma once

#include "trtcy/failure.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

namespace trtcy {

class Process {
  public:
    // Marks a call into TensorRT or CUDA, which must end before their static destructors run.
    class Call {
      public:
        explicit Call(Process& process) : process_(process) {
            process.require_unforked();
            ++process.calls_;
            if (process.finalized_) {  // a daemon thread, which has no interpreter to return to
                --process.calls_;
                while (true) pause();
            }
        }
        ~Call() { --process_.calls_; }
        Call(Call const&) = delete;

      private:
        Process& process_;
    };

    bool alive() const { return !exiting_ && !forked_; }

    void require_unforked() const {
        if (forked_) {
            throw Failure("CudaError",
                          "CUDA cannot be used in a process that was forked after it started; "
                          "start worker processes with the 'spawn' method");
        }
    }

    // Runs a deleter without the GIL, as it may wait for the GPU, or a callback that takes the GIL
    // itself. Does nothing once the process is not `alive`.
    template <class Deleter>
    void dispose(Deleter&& deleter) noexcept {
        ++deleters_;
        if (alive()) {
            PyThreadState* own = PyGILState_GetThisThreadState();
            bool const held = own && own == _PyThreadState_UncheckedGet();
            if (held) PyEval_SaveThread();
            try {
                deleter();
            } catch (std::exception const&) {
                // A failed call has awaited all work. If CUDA is broken, each later call says so.
            }
            if (held) PyEval_RestoreThread(own);
        }
        --deleters_;
    }

    // Notes how to destroy an object that may still exist at exit, and gives a ticket for `forget`.
    uint64_t remember(std::function<void()> destroy) {
        std::lock_guard lock(mutex_);
        remaining_.emplace(++tickets_, std::move(destroy));
        return tickets_;
    }

    void forget(uint64_t ticket) {
        std::lock_guard lock(mutex_);
        remaining_.erase(ticket);
    }

    void on_cuda_start() { uses_cuda_ = true; }

    // TensorRT's objects are not destroyed on a broken CUDA context, so its threads never stop. They
    // must not meet its static destructors, and so the process leaves before those run.
    void on_fault() {
        ::on_exit([](int status, void*) { std::fflush(nullptr), _exit(status); }, nullptr);
    }

    void on_fork() {
        forked_ = uses_cuda_.load();
        calls_ = deleters_ = 0;
    }

    // Called without the GIL from `atexit`. A deleter that asked for the GIL back during
    // finalization would be unwound through a noexcept frame, so none may be under way by then.
    void on_exit() {
        exiting_ = true;
        await(deleters_);
    }

    // Called after finalization. TensorRT-RTX compiles kernels on threads of its own, which crash
    // if they meet its static destructors, and which stop only when their owner is destroyed.
    void on_finalized() {
        finalized_ = true;
        if (forked_ || !await(calls_) || deleters_ > 0 || remaining_.empty()) return;
        ++deleters_;
        std::thread([this] {  // so that a GPU that hangs cannot hang the exit
            try {
                for (auto const& [ticket, destroy] : remaining_) destroy();
            } catch (Failure const&) {
                // The CUDA context is broken.
            }
            --deleters_;
        })
            .detach();
        await(deleters_);
    }

  private:
    static bool await(std::atomic<int> const& count) {
        for (int ms = 0; count > 0 && ms < 30'000; ++ms) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        return count == 0;
    }

    std::atomic<bool> exiting_{false}, finalized_{false}, forked_{false}, uses_cuda_{false};
    std::atomic<int> calls_{0}, deleters_{0};
    std::mutex mutex_;
    uint64_t tickets_ = 0;
    std::map<uint64_t, std::function<void()>, std::greater<>> remaining_;  // children first
};

}  // namespace trtcy
