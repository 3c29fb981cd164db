/* As much of CUDA's driver as loads and launches kernels. It insists on what a real one insists on.
 *
 * A module is a shared library that nvrtc.py has built for the CPU. Its every load and store calls one of the
 * functions below, so the memory that a launch uses is seen, and nothing need be known about its arguments.
 */

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <atomic>
#include <set>

#include "capture.h"
#include "memory.h"

struct CUmod_st {
    void *library;
    int gpu;
};

struct CUfunc_st {
    CUmod_st module;
    std::string name;
    unsigned long pointers; /* a bit for each argument that is one */
};

/* The memory that the running launch has read, or written. It is noted in the units that torch allocates. */
class Footprint {
  public:
    void add(size_t address, size_t bytes) {
        for (size_t unit = address / UNIT; unit <= (address + bytes - 1) / UNIT; unit++)
            if (recent_[unit % RECENT].load(std::memory_order_relaxed) != unit) add_new(unit);
    }

    /* Reports each run of units, and starts anew. */
    void report(const Work &work, bool writes) {
        for (auto unit = units_.begin(); unit != units_.end();) {
            size_t first = *unit, end = first;
            Allocation *allocation = allocation_at((char *)(first * UNIT));
            while (unit != units_.end() && *unit == end && allocation_at((char *)(end * UNIT)) == allocation)
                ++unit, ++end;
            access(work, (char *)(first * UNIT), (end - first) * UNIT, writes);
        }
        for (size_t unit : units_) recent_[unit % RECENT] = 0;
        units_.clear();
    }

  private:
    static constexpr size_t UNIT = 512, RECENT = 1 << 16;

    __attribute__((noinline)) void add_new(size_t unit) {
        std::lock_guard<std::mutex> lock(mutex_);
        recent_[unit % RECENT] = unit;
        units_.insert(unit);
    }

    std::atomic<size_t> recent_[RECENT]; /* which spares most accesses the lock */
    std::mutex mutex_;
    std::set<size_t> units_;
};

static Footprint reads, writes;

#define WATCH(bytes)                                                                                                   \
    void __asan_load##bytes##_noabort(size_t address) { reads.add(address, 1); }                                       \
    void __asan_store##bytes##_noabort(size_t address) { writes.add(address, 1); }

#define NEEDS_A_CONTEXT                                                                                                \
    LOCKED;                                                                                                            \
    if (!context_count) return CUDA_ERROR_INVALID_CONTEXT

static CUcontext context_of(int gpu) { return (CUcontext)&has_context[gpu]; }
static int gpu_of(CUcontext context) { return (bool *)context - has_context; }

template <class Value, class Given> static CUresult answer(Value *place, Given value) {
    if (place) *place = (Value)value;
    return CUDA_SUCCESS;
}

extern "C" {

/* What the compiler's -fsanitize=kernel-address calls. An access of up to 16 bytes is aligned, and so in one unit. */

WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16);
void __asan_loadN_noabort(size_t address, size_t bytes) { reads.add(address, bytes); }
void __asan_storeN_noabort(size_t address, size_t bytes) { writes.add(address, bytes); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char *) {}
void __asan_after_dynamic_init() {}

/* Contexts. */

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int gpu) { return gpu < GPUS ? answer(device, gpu) : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuCtxGetCurrent(CUcontext *context) { return answer(context, context_count ? context_of(current_gpu()) : 0); }

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned *flags, int *is_active) {
    *flags = 0;
    return answer(is_active, has_context[gpu]);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
    has_context[gpu] = true;
    return answer(context, context_of(gpu));
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (!context) return cuCtxPopCurrent(nullptr), CUDA_SUCCESS;
    set_context(gpu_of(context));
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    context_count++;
    return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    NEEDS_A_CONTEXT;
    return answer(context, context_of(contexts[--context_count]));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return (CUresult)cudaThreadExchangeStreamCaptureMode((cudaStreamCaptureMode *)mode);
}

/* Kernels. */

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEEDS_A_CONTEXT;
    if (is_forbidden_now()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (memcmp(image, ELFMAG, SELFMAG)) return CUDA_ERROR_INVALID_IMAGE;
    auto &header = *(const Elf64_Ehdr *)image;
    int file = memfd_create("module", MFD_CLOEXEC); /* it stays open, so that each module has a path of its own */
    if (write(file, image, header.e_shoff + header.e_shnum * header.e_shentsize) < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    void *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (!library) fault(std::string("A module cannot be loaded: ") + dlerror());
    return library ? answer(module, new CUmod_st{library, current_gpu()}) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS_A_CONTEXT;
    auto pointers = (unsigned long *)dlsym(module->library, (std::string("standin_pointers_of_") + name).c_str());
    return pointers ? answer(function, new CUfunc_st{*module, name, *pointers}) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream handle,
                        void **arguments, void **extra) {
    NEEDS_A_CONTEXT;
    Stream &stream = stream_of(handle);
    if (function->module.gpu != current_gpu() || stream.gpu != current_gpu()) return CUDA_ERROR_INVALID_HANDLE;
    bool is_flat = blocks_y * blocks_z * threads_y * threads_z == 1; /* the build for the CPU has one dimension */
    bool fits = blocks && blocks < 1u << 31 && threads && threads <= 1024 && shared_bytes <= 48 << 10;
    if (!is_flat || !fits || extra) return CUDA_ERROR_INVALID_VALUE;

    standin_counts.launches++;
    Work work = stream.enqueue("the kernel " + function->name);
    for (int i = 0; i < 64; i++) {
        void *address = function->pointers >> i & 1 ? *(void **)arguments[i] : nullptr;
        if (address && !allocation_at(address))
            fault("Mixed devices: argument " + std::to_string(i) + " of " + work.name + " is in pageable memory");
    }
    if (standin_settings.kernels_do_nothing) return CUDA_SUCCESS;

    /* The entry that kernels/cuda/on_cpu.cuh gives every module. */
    using Launch = void(const char *name, unsigned blocks, unsigned threads, unsigned teams, size_t shared, void **);
    auto launch = (Launch *)dlsym(function->module.library, "launch");
    threads = std::min((long)threads, standin_settings.block_threads);
    launch(function->name.c_str(), blocks, threads, 1, shared_bytes, arguments);
    reads.report(work, false);
    writes.report(work, true);
    return CUDA_SUCCESS;
}

/* How cuda-bindings and torch find the functions above. cuda.h has added "_v2" to some of their names. */

CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *status) {
    static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    answer(status, *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* Torch asks for many functions that it never calls here, and insists on getting them. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult *status) {
    CUresult (*unsupported)() = [] { return CUDA_ERROR_NOT_SUPPORTED; };
    if (cuGetProcAddress(name, function, 0, 0, nullptr)) *function = (void *)unsupported;
    answer(status, cudaDriverEntryPointSuccess);
    return cudaSuccess;
}

} // extern "C"
