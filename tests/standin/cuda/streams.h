/* Streams, and what is known to have happened before what.
 *
 * The stand-in does all work at once, so a race never spoils a value. Vector clocks find it instead. Each stream
 * numbers its pieces of work. A clock says, for each stream, up to which number its work is certainly done.
 */
#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "state.h"

using Clock = std::map<int, long>;

inline void merge(Clock &into, const Clock &other) {
    for (auto [stream, number] : other) into[stream] = std::max(into[stream], number);
}

/* One copy or launch. */
struct Work {
    int stream;
    long number;
    std::string name;

    bool is_done_by(const Clock &clock) const { return clock.count(stream) && clock.at(stream) >= number; }
    std::string described() const { return name + " on stream " + std::to_string(stream); }
};

/* What the host has waited for. It is one clock for all threads, since they also wait for each other. */
inline Clock &host_clock = *new Clock;

struct Stream {
    int id, gpu;
    Clock clock; /* what is done before the next piece of work on this stream starts */

    Work enqueue(const std::string &name) {
        merge(clock, host_clock);
        return {id, ++clock[id], name};
    }
};

/* The first are the default streams, one for each GPU. */
inline std::deque<Stream> &streams = *new std::deque<Stream>{{0, 0, {}}, {1, 1, {}}};

inline Stream &stream_of(void *handle, int gpu = current_gpu()) {
    bool is_default = (size_t)handle <= 2; /* 0, cudaStreamLegacy or cudaStreamPerThread */
    return is_default ? streams[gpu] : *(Stream *)handle;
}

/* The answer when the host asks without waiting. With a lag, side streams wait only for the default streams. */
inline bool has_happened(const Clock &clock) {
    for (auto [stream, number] : clock) {
        if (number <= host_clock[stream]) continue;
        if (standin_settings.lag < 0) return false;
        if (stream < GPUS && streams[stream].clock[stream] - number < standin_settings.lag) return false;
    }
    return true;
}
