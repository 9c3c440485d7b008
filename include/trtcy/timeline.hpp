// Keeps the work of one execution context, or of one lane, in a single order across streams.
#pragma once

#include "trtcy/resources.hpp"

namespace trtcy {

// Not thread-safe: its owner serializes the calls.
class Timeline {
  public:
    void open(Device const* device) {
        device_ = device;
        side_ = OwnedStream::create(device);
        hop_ = OwnedEvent::create(device, false);
    }

    // A private stream, for captures and for callers that have none.
    CUstream side() const { return side_.get(); }

    // Orders what is queued on `stream` from now on after all the earlier work.
    void enter(CUstream stream) {
        if (state_ == kUnmarked && stream != last_) mark();
        if (state_ == kMarked) done_.precede(stream);
        last_ = stream;
        state_ = kUnmarked;
    }

    // Records the end of the work so far. Afterwards its stream is never touched again, so the
    // stream's owner may destroy it. Otherwise recording is put off until it is needed.
    void mark() {
        if (state_ != kUnmarked) return;
        if (is_capturing(device_, last_)) {
            throw Failure("CudaError",
                          "cannot wait for earlier work on a stream that is being captured");
        }
        if (!done_ || done_.shared())
            done_ = OwnedEvent::create(device_, false);  // a lease has the old one
        done_.record(last_);
        state_ = kMarked;
    }

    // An event at the end of the work so far, or an empty one if that work is known to have ended.
    OwnedEvent end() {
        mark();
        return state_ == kIdle ? OwnedEvent() : done_;
    }

    // As `end`, after asking the GPU.
    OwnedEvent pending() {
        mark();
        if (state_ == kMarked && done_.query()) state_ = kIdle;
        return end();
    }

    // Blocks until the work so far has ended. If that fails during a capture, no device-wide wait
    // has made up for it, so it is tried again.
    void drain() {
        try {
            await();
        } catch (Failure const&) {
            await();
            throw;
        }
    }

    // Drains if that is still possible, and frees the stream and the events.
    void close() noexcept {
        if (device_) device_->driver->process->dispose([&] { drain(); });
        state_ = kIdle;
        done_.reset();
        hop_.reset();
        side_.reset();
    }

    // Makes later work on `to` wait for the work on `from`.
    void link(CUstream from, CUstream to) const {
        hop_.record(from);
        hop_.precede(to);
    }

    // Queues `work` in order on `stream`. Given a default stream, TensorRT warns and makes the host
    // wait, so there the work takes a detour through the private one, as it does on request.
    template <class Work>
    void submit(CUstream stream, Work&& work, bool detour = false) const {
        if (!detour && !is_default(stream)) return work(stream);
        link(stream, side());
        try {
            work(side());
        } catch (Failure const&) {
            link(side(), stream);  // part of the work may be queued
            throw;
        }
        link(side(), stream);
    }

  private:
    void await() {
        if (state_ == kUnmarked && last_ == side()) {
            synchronize(device_, last_);
        } else if (state_ != kIdle) {
            mark();
            done_.synchronize();
        }
        state_ = kIdle;
    }

    enum { kIdle, kUnmarked, kMarked } state_ = kIdle;
    Device const* device_ = nullptr;
    CUstream last_ = nullptr;
    OwnedStream side_;
    OwnedEvent done_, hop_;
};

}  // namespace trtcy
