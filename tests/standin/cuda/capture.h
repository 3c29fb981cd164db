/* The calls that CUDA forbids while a stream is captured into a graph, by the rules that its manual gives under
 * cudaThreadExchangeStreamCaptureMode. No graph is kept: captured work is done at once, and a replay does nothing. */
#pragma once

#include <cuda_runtime_api.h>

#include "streams.h"

struct Capture {
    unsigned long long id;
    pid_t thread;
    cudaStreamCaptureMode mode;
    bool is_spoilt;
};

inline std::map<Stream *, Capture> &captures = *new std::map<Stream *, Capture>;
inline thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

/* For a call that allocates, frees, waits or asks whether work is done. A forbidden one also spoils the capture.
 * No mode allows it on the captured stream itself. */
inline bool is_forbidden_now(Stream *on = nullptr) {
    bool is_forbidden = false;
    for (auto &[stream, capture] : captures) {
        bool by_own = capture.thread == gettid() && capture.mode != cudaStreamCaptureModeRelaxed &&
                      thread_mode != cudaStreamCaptureModeRelaxed;
        bool by_any = capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
        if (by_own || by_any || stream == on) is_forbidden = capture.is_spoilt = true;
    }
    return is_forbidden;
}

inline cudaStreamCaptureStatus capture_status(Stream &stream) {
    if (!captures.count(&stream)) return cudaStreamCaptureStatusNone;
    return captures[&stream].is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}
