/* This file has as much of CUDA as the kernels use, so that a C++ compiler can build them for the CPU.
 *
 * Each thread of a block is a real thread, and `__syncthreads` is a real barrier, so the sanitizers can find a race. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#define KERNEL(blocks_at_once) static void
#define EXPORT(kernel) static const bool kernel##_is_exported = on_cpu::add(#kernel, kernel);
#define DEVICE static inline
#define CALLED static
#define UNROLL
#define ROLLED
#define __constant__ static

namespace on_cpu {

/* A team has the threads and the shared memory of one block at a time. */
class Team {
  public:
    /* Shared memory starts with whatever it holds, here NaN. */
    Team(int threads, size_t bytes) : shared(bytes, -1), threads_(threads) {}

    void wait() {
        if (threads_ == 1) return;
        std::unique_lock<std::mutex> lock(mutex_);
        long round = arrivals_++ / threads_;
        if (arrivals_ % threads_ == 0) all_here_.notify_all();
        all_here_.wait(lock, [&] { return arrivals_ / threads_ > round; });
    }

    std::vector<char> shared;

  private:
    std::mutex mutex_;
    std::condition_variable all_here_;
    long threads_, arrivals_ = 0;
};

struct Index {
    unsigned x;
};

static thread_local Team *team;

typedef std::function<void(void **)> Kernel;

static std::map<std::string, Kernel> &kernels() {
    static std::map<std::string, Kernel> by_name;
    return by_name;
}

template <class Value> static Value read(const void *address) {
    Value value;
    memcpy(&value, address, sizeof value);
    return value;
}

template <class... Arguments, size_t... Places>
static void call(void (*kernel)(Arguments...), void **arguments, std::index_sequence<Places...>) {
    kernel(read<Arguments>(arguments[Places])...);
}

template <class... Arguments> static bool add(const char *name, void (*kernel)(Arguments...)) {
    static_assert(((sizeof(Arguments) == 8) && ...), "a launcher passes every argument in 64 bits");
    kernels()[name] = [kernel](void **arguments) { call(kernel, arguments, std::index_sequence_for<Arguments...>()); };
    return true;
}

} // namespace on_cpu

static thread_local on_cpu::Index threadIdx, blockIdx, blockDim, gridDim;
static thread_local char *shared_bytes;

DEVICE void __syncthreads() { on_cpu::team->wait(); }
DEVICE void __trap() { abort(); }
DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
DEVICE float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
DEVICE unsigned __float_as_uint(float x) { return on_cpu::read<unsigned>(&x); }
DEVICE float __uint_as_float(unsigned bits) { return on_cpu::read<float>(&bits); }
DEVICE unsigned atomicAdd(unsigned *sum, unsigned x) { return __atomic_fetch_add(sum, x, __ATOMIC_RELAXED); }
#define sinpif(x) ((float)sin((x) * M_PI))

DEVICE unsigned short to_float16(float x) {
    _Float16 half = x;
    return on_cpu::read<unsigned short>(&half);
}

/* Works as cuLaunchKernel does, but returns when all is done. `teams` blocks run at once. */
extern "C" __attribute__((visibility("default"))) void launch(const char *name, unsigned blocks, unsigned threads,
                                                              unsigned teams, size_t shared, void **arguments) {
    const on_cpu::Kernel &kernel = on_cpu::kernels().at(name);
    teams = teams < blocks ? teams : blocks;
    std::deque<on_cpu::Team> all_teams;
    for (unsigned team = 0; team < teams; team++) all_teams.emplace_back(threads, shared);
    auto work = [&](unsigned number) {
        on_cpu::team = &all_teams[number / threads];
        shared_bytes = on_cpu::team->shared.data();
        threadIdx.x = number % threads, blockDim.x = threads, gridDim.x = blocks;
        for (blockIdx.x = number / threads; blockIdx.x < blocks; blockIdx.x += teams) {
            kernel(arguments);
            __syncthreads();
        }
    };
    std::vector<std::thread> others;
    for (unsigned number = 1; number < teams * threads; number++) others.emplace_back(work, number);
    if (teams) work(0);
    for (std::thread &other : others) other.join();
}
