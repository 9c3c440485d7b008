// Copies large blocks of host memory on several threads. One thread is slower than the GPU's bus.
#pragma once

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

namespace trtcy {

// Must never be destroyed, as its threads never end.
class Copier {
  public:
    // The blocks must not overlap. The calling thread takes part, so helpers only add speed.
    void copy(char* to, char const* from, size_t size) noexcept {
        size_t const helpers = std::min(size / kBytesPerHelper, most_helpers_);
        if (helpers == 0) return void(std::memcpy(to, from, size));
        Job job{to, from, size, 0, size};
        std::unique_lock lock(mutex_);
        hire(helpers);
        jobs_.push_back(&job);
        for (size_t i = 0; i < helpers; ++i) posted_.notify_one();
        while (job.taken < job.size) copy_piece(job, lock);
        finished_.wait(lock, [&] { return job.left == 0; });
    }

  private:
    static constexpr size_t kPiece = 256 << 10, kBytesPerHelper = 1 << 20, kMostThreads = 12;

    struct Job {
        char* to;
        char const* from;
        size_t size, taken, left;
    };

    static size_t count_threads() {
        cpu_set_t allowed;
        if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return kMostThreads;
        return std::min<size_t>(CPU_COUNT(&allowed), kMostThreads);
    }

    void hire(size_t helpers) {
        try {
            for (; hired_ < helpers; ++hired_) std::thread([this] { help(); }).detach();
        } catch (std::system_error const&) {
            // The process may have no more threads.
        }
    }

    void help() {
        std::unique_lock lock(mutex_);
        while (true) {
            posted_.wait(lock, [&] { return !jobs_.empty(); });
            copy_piece(*jobs_.front(), lock);
        }
    }

    void copy_piece(Job& job, std::unique_lock<std::mutex>& lock) {
        size_t const start = job.taken, size = std::min(kPiece, job.size - start);
        if ((job.taken += size) == job.size) jobs_.remove(&job);
        lock.unlock();
        std::memcpy(job.to + start, job.from + start, size);
        lock.lock();
        if ((job.left -= size) == 0) finished_.notify_all();
    }

    size_t const most_helpers_ = count_threads() - 1;
    size_t hired_ = 0;
    std::mutex mutex_;
    std::condition_variable posted_, finished_;
    std::list<Job*> jobs_;  // those with pieces left to take
};

}  // namespace trtcy
