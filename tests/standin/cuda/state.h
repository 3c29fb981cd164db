/* What all parts of the stand-in share. controls.py has the same two structs, for tests to set and to read. */
#pragma once

#include <unistd.h>

#include <mutex>
#include <string>
#include <vector>

constexpr int GPUS = 2;

struct Settings {
    long memory[GPUS]; /* in bytes */
    long lag;          /* how many launches the default streams are behind, or -1 if they wait for the host */
    long block_threads;
    long kernels_do_nothing;
};

struct Counts {
    long launches, torch_operations;
    long waits, main_thread_waits;
    long pageable_copies, pageable_bytes;
    long peak_pinned_bytes;
};

extern "C" {
inline Settings standin_settings;
inline Counts standin_counts;
}

/* Torch still calls CUDA while the process exits, so whatever has a destructor is made with `new` and never freed. */
inline std::recursive_mutex &everything = *new std::recursive_mutex;
#define LOCKED std::lock_guard<std::recursive_mutex> lock(everything)

/* What a real GPU would not report, but might get wrong. Each is a line, and the test fails if there is any. */
inline std::string &faults = *new std::string;

inline void fault(const std::string &text) { faults += text + "\n"; }

inline void count_a_wait() {
    standin_counts.waits++;
    standin_counts.main_thread_waits += gettid() == getpid();
}

/* Each GPU has one context, and each thread has a stack of contexts. A new thread's is empty. */
inline bool has_context[GPUS];
inline thread_local int contexts[16], context_count;

inline int current_gpu() { return context_count ? contexts[context_count - 1] : 0; }

inline void set_context(int gpu) {
    if (!context_count) context_count = 1;
    contexts[context_count - 1] = gpu;
    has_context[gpu] = true;
}
