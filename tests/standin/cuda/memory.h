/* The GPUs' memory and pinned memory, which are both the host's own, and the races over them. */
#pragma once

#include <string.h>
#include <sys/mman.h>

#include <list>
#include <optional>
#include <string_view>

#include "streams.h"

constexpr int PINNED = -1;

struct Allocation {
    size_t bytes;
    int gpu; /* or PINNED */
};

inline std::map<char *, Allocation> &allocations = *new std::map<char *, Allocation>;

/* Returns null for pageable memory. */
inline Allocation *allocation_at(const void *address) {
    auto after = allocations.upper_bound((char *)address);
    if (after == allocations.begin()) return nullptr;
    auto &[start, allocation] = *std::prev(after);
    return address < start + allocation.bytes ? &allocation : nullptr;
}

inline long allocated_bytes(int gpu) {
    long total = 0;
    for (auto &[start, allocation] : allocations) total += allocation.gpu == gpu ? allocation.bytes : 0;
    return total;
}

/* Races between streams. */

struct History {
    std::optional<Work> write; /* the last one */
    std::map<int, Work> reads; /* the last one of each stream since then */
};

/* Each history holds from its address up to the next one. */
inline std::map<char *, History> &histories = *new std::map<char *, History>{{nullptr, {}}};

inline auto split_histories_at(char *address) {
    return histories.try_emplace(address, std::prev(histories.upper_bound(address))->second).first;
}

inline void replace_histories(char *start, size_t bytes, const History &history) {
    auto end = split_histories_at(start + bytes);
    histories.erase(split_histories_at(start), end);
    histories[start] = history;
}

inline void check_order(const Work &work, const char *verb, const Work &earlier, const char *earlier_verb) {
    if (!earlier.is_done_by(streams[work.stream].clock))
        fault("A race: " + work.described() + verb + "what " + earlier.described() + earlier_verb);
}

/* Races with the host. Its own reads and writes of pinned memory cannot be seen, so the values must show them. */

struct PinnedUse {
    Work work;
    char *start;
    size_t bytes;
    size_t hash;                            /* of the memory, which must stay as it is until the work is done */
    std::optional<std::string> undelivered; /* what the work wrote, which the host gets only then */
};

inline std::list<PinnedUse> &pinned_uses = *new std::list<PinnedUse>;

inline size_t hash_of(const char *start, size_t bytes) { return std::hash<std::string_view>()({start, bytes}); }

template <class Condition> void end_pinned_uses(Condition has_ended) {
    pinned_uses.remove_if([&](const PinnedUse &use) {
        if (!has_ended(use)) return false;
        if (hash_of(use.start, use.bytes) != use.hash)
            fault("A race: the host changes pinned memory that " + use.work.described() + " still uses");
        if (use.undelivered) memcpy(use.start, use.undelivered->data(), use.bytes);
        return true;
    });
}

inline void host_learns(const Clock &clock) {
    merge(host_clock, clock);
    end_pinned_uses([](const PinnedUse &use) { return use.work.is_done_by(host_clock); });
}

inline void wait_for_gpu(int gpu) {
    for (Stream &stream : streams)
        if (stream.gpu == gpu) host_learns(stream.clock);
}

/* Notes that a piece of work reads or writes some memory, and reports whatever is wrong with that. */
inline void access(const Work &work, char *start, size_t bytes, bool writes) {
    Allocation *allocation = allocation_at(start);
    if (!allocation || !bytes) return;
    if (allocation->gpu != PINNED && allocation->gpu != streams[work.stream].gpu)
        fault("Mixed devices: " + work.described() + " uses the memory of GPU " + std::to_string(allocation->gpu));
    if (allocation->gpu == PINNED && !writes) pinned_uses.push_back({work, start, bytes, hash_of(start, bytes), {}});

    auto end = split_histories_at(start + bytes);
    for (auto part = split_histories_at(start); part != end; ++part) {
        History &history = part->second;
        if (history.write) check_order(work, writes ? " writes " : " reads ", *history.write, " writes");
        if (writes)
            for (auto &[stream, read] : history.reads) check_order(work, " writes ", read, " reads");
        else
            history.reads[work.stream] = work;
    }
    if (writes) replace_histories(start, bytes, {work, {}});
}

constexpr int RUBBISH = 0xA5;

inline void copy(Stream &stream, char *to, char *from, size_t bytes) {
    Allocation *target = allocation_at(to), *source = allocation_at(from);
    auto overlaps = [&](const PinnedUse &use, char *start) {
        return use.start < start + bytes && start < use.start + use.bytes;
    };
    /* Copies follow each other in the streams' order, which `access` checks. */
    end_pinned_uses(
        [&](const PinnedUse &use) { return overlaps(use, to) || (use.undelivered && overlaps(use, from)); });
    Work work = stream.enqueue("a copy");
    access(work, from, bytes, false);
    access(work, to, bytes, true);
    memmove(to, from, bytes);
    if (!source) standin_counts.pageable_copies++, standin_counts.pageable_bytes += bytes;
    if (!target) {
        count_a_wait();
        host_learns(stream.clock);
    } else if (target->gpu == PINNED) {
        std::string values(to, bytes);
        memset(to, RUBBISH, bytes);
        pinned_uses.push_back({work, to, bytes, hash_of(to, bytes), values});
    }
}

inline void fill(Stream &stream, char *start, int value, size_t bytes) {
    access(stream.enqueue("a memset"), start, bytes, true);
    memset(start, value, bytes);
}

inline void *allocate(size_t bytes, int gpu) {
    if (!bytes) return nullptr;
    char *start = (char *)mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes < 64 << 20) memset(start, RUBBISH, bytes); /* larger ones cost nothing until they are used */
    allocations[start] = {bytes, gpu};
    standin_counts.peak_pinned_bytes = std::max(standin_counts.peak_pinned_bytes, allocated_bytes(PINNED));
    return start;
}

/* As in CUDA, this first waits for the work that could use the memory. */
inline void release(void *start) {
    if (!start) return;
    Allocation allocation = allocations.at((char *)start);
    count_a_wait();
    for (int gpu = 0; gpu < GPUS; gpu++)
        if (allocation.gpu == gpu || allocation.gpu == PINNED) wait_for_gpu(gpu);
    replace_histories((char *)start, allocation.bytes, {});
    allocations.erase((char *)start);
    munmap(start, allocation.bytes);
}
