/* As much of CUDA's runtime as torch's allocators, streams, events, copies and graphs call. */

#include <stdlib.h>

#include <utility>

#include "capture.h"
#include "memory.h"

static thread_local cudaError_t last_error;

static cudaError_t fail(cudaError_t error) { return last_error = error; }

/* A call that needs a context gives the thread one. */
#define IN_CONTEXT                                                                                                     \
    LOCKED;                                                                                                            \
    set_context(current_gpu())

#define NOT_DURING_A_CAPTURE(stream)                                                                                   \
    IN_CONTEXT;                                                                                                        \
    if (is_forbidden_now(stream)) return fail(cudaErrorStreamCaptureUnsupported)

template <class Value, class Given> static cudaError_t answer(Value *place, Given value) {
    if (place) *place = (Value)value;
    return cudaSuccess;
}

static cudaError_t wait_for(const Clock &clock) {
    count_a_wait();
    host_learns(clock);
    return cudaSuccess;
}

static cudaError_t ask_about(const Clock &clock) {
    if (!has_happened(clock)) return fail(cudaErrorNotReady);
    host_learns(clock);
    return cudaSuccess;
}

static cudaError_t launch_torchs_kernel() {
    LOCKED;
    fault("torch launched a CUDA kernel of its own, for which torch_operations.py has no replacement");
    return cudaSuccess;
}

extern "C" {

/* Devices. */

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaDriverGetVersion(int *version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int *version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDevice(int *gpu) { return answer(gpu, current_gpu()); }
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int) { return answer(value, 1); }
cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) { return answer(can, false); }

cudaError_t cudaGetDeviceCount(int *count) {
    static const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    static bool is_hidden = visible && (!*visible || *visible == '-');
    *count = is_hidden ? 0 : GPUS;
    return is_hidden ? fail(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= GPUS) return fail(cudaErrorInvalidDevice);
    set_context(gpu);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu) {
    *properties = {};
    strcpy(properties->name, "Stand-in");
    properties->major = 8;
    properties->minor = 6;
    properties->totalGlobalMem = standin_settings.memory[gpu];
    properties->multiProcessorCount = 28;
    properties->warpSize = 32;
    properties->maxThreadsPerBlock = 1024;
    properties->maxThreadsPerMultiProcessor = 1536;
    properties->sharedMemPerBlock = 48 << 10;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    NOT_DURING_A_CAPTURE(captures.empty() ? nullptr : captures.begin()->first);
    count_a_wait();
    wait_for_gpu(current_gpu());
    return cudaSuccess;
}

/* Memory. */

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    IN_CONTEXT;
    *total = standin_settings.memory[current_gpu()];
    return answer(free, std::max(0L, (long)*total - allocated_bytes(current_gpu())));
}

cudaError_t cudaMalloc(void **start, size_t bytes) {
    NOT_DURING_A_CAPTURE(nullptr);
    int gpu = current_gpu();
    if (allocated_bytes(gpu) + (long)bytes > standin_settings.memory[gpu]) return fail(cudaErrorMemoryAllocation);
    return answer(start, allocate(bytes, gpu));
}

cudaError_t cudaHostAlloc(void **start, size_t bytes, unsigned) {
    NOT_DURING_A_CAPTURE(nullptr);
    return answer(start, allocate(bytes, PINNED));
}

cudaError_t cudaFree(void *start) {
    NOT_DURING_A_CAPTURE(nullptr);
    release(start);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    LOCKED;
    *attributes = {};
    if (Allocation *allocation = allocation_at(address)) {
        attributes->type = allocation->gpu == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        attributes->device = std::max(allocation->gpu, 0);
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    IN_CONTEXT;
    copy(stream_of(stream), (char *)to, (char *)from, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t stream) {
    IN_CONTEXT;
    fill(stream_of(stream), (char *)start, value, bytes);
    return cudaSuccess;
}

/* Streams and events. An event is the clock of the stream in which it was recorded. */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    return answer(greatest, -5);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int) {
    IN_CONTEXT;
    streams.push_back({(int)streams.size(), current_gpu(), {}});
    return answer(stream, &streams.back());
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    NOT_DURING_A_CAPTURE(&stream_of(stream));
    return wait_for(stream_of(stream).clock);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    NOT_DURING_A_CAPTURE(&stream_of(stream));
    return ask_about(stream_of(stream).clock);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    IN_CONTEXT;
    merge(stream_of(stream).clock, *(Clock *)event);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    IN_CONTEXT;
    return answer(event, new Clock);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCKED;
    delete (Clock *)event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    IN_CONTEXT;
    return answer((Clock *)event, stream_of(stream).clock);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    NOT_DURING_A_CAPTURE(nullptr);
    return wait_for(*(Clock *)event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    NOT_DURING_A_CAPTURE(nullptr);
    return ask_about(*(Clock *)event);
}

/* Graphs. */

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    static unsigned long long last_id;
    IN_CONTEXT;
    captures[&stream_of(stream)] = {++last_id, gettid(), mode, false};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    IN_CONTEXT;
    bool is_spoilt = capture_status(stream_of(stream)) != cudaStreamCaptureStatusActive;
    captures.erase(&stream_of(stream));
    return is_spoilt ? fail(cudaErrorStreamCaptureInvalidated) : answer(graph, stream);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    LOCKED;
    return answer(status, capture_status(stream_of(stream)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *dependencies) {
    LOCKED;
    if (captures.count(&stream_of(stream))) {
        answer(id, captures[&stream_of(stream)].id);
        answer(graph, stream);
        answer(dependencies, 0);
    }
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t *, size_t *count) { return answer(count, 1); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph, unsigned long long) {
    return answer(instance, graph);
}

/* Torch's own kernels, none of which can run here. */

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, void *) { return 0; }
cudaError_t __cudaPopCallConfiguration(dim3 *, dim3 *, size_t *, void *) { return cudaSuccess; }
cudaError_t __cudaGetKernel(void **kernel, const void *function) { return answer(kernel, function); }
cudaError_t __cudaLaunchKernel(void *, dim3, dim3, void **, size_t, cudaStream_t) { return launch_torchs_kernel(); }
cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t) { return launch_torchs_kernel(); }

/* For the Python side. */

struct Use {
    char *start;
    long bytes, writes;
};

void standin_torch_operation(const char *name, int gpu, void *stream, const Use *uses, int count) {
    LOCKED;
    has_context[gpu] = true;
    if (gpu == current_gpu()) set_context(gpu);
    standin_counts.torch_operations++;
    Work work = stream_of(stream, gpu).enqueue(name);
    for (int i = 0; i < count; i++) access(work, uses[i].start, uses[i].bytes, uses[i].writes);
}

/* Returns the faults since the last call. */
const char *standin_take_faults() {
    static std::string taken;
    LOCKED;
    taken = std::exchange(faults, "");
    return taken.c_str();
}

} // extern "C"
