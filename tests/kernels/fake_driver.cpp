/* Stands in for libcuda, so that the real cuda-bindings can be called without a GPU. It insists on what the driver
 * insists on, and hands each launch to the kernels' build for the CPU, which KERNELS_FOR_THE_CPU names. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <map>
#include <string>

enum { SUCCESS, INVALID_VALUE, INVALID_IMAGE = 200, INVALID_CONTEXT, NOT_FOUND = 500 };
enum { DEVICE = 1, STREAM = 0x5700 };

static int primary_context;
static thread_local int contexts; /* that are pushed */

static int init(unsigned) { return SUCCESS; }
static int get_device(int *device, int number) { return *device = number, SUCCESS; }
static int retain(void **context, int device) { return *context = &primary_context, device == DEVICE ? 0 : INVALID_VALUE; }
static int push(void *context) { return context == &primary_context && !contexts++ ? SUCCESS : INVALID_CONTEXT; }
static int pop(void **) { return contexts-- ? SUCCESS : INVALID_CONTEXT; }

static int load(void **module, const char *image) {
    *module = dlopen(getenv("KERNELS_FOR_THE_CPU"), RTLD_NOW);
    return !contexts ? INVALID_CONTEXT : memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : SUCCESS;
}

struct Function {
    void *module;
    std::string name;
};

static int get_function(Function **function, void *module, const char *name) {
    *function = new Function{module, name};
    return contexts ? SUCCESS : INVALID_CONTEXT;
}

static int launch(Function *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                  unsigned threads_y, unsigned threads_z, unsigned shared, size_t stream, void **arguments, void *extra) {
    if (!contexts) return INVALID_CONTEXT;
    bool is_flat = blocks_y * blocks_z * threads_y * threads_z == 1;
    if (!blocks || !is_flat || threads > 1024 || shared > 48 << 10 || stream != STREAM || extra) return INVALID_VALUE;
    auto run = (void (*)(const char *, unsigned, unsigned, unsigned, size_t, void **))dlsym(function->module, "launch");
    run(function->name.c_str(), blocks, threads, 1, shared, arguments);
    return SUCCESS;
}

extern "C" int cuGetProcAddress_v2(const char *name, void **function, int, unsigned long, void *) {
    static const std::map<std::string, void *> functions = {
        {"cuInit", (void *)init},
        {"cuDeviceGet", (void *)get_device},
        {"cuDevicePrimaryCtxRetain", (void *)retain},
        {"cuCtxPushCurrent", (void *)push},
        {"cuCtxPopCurrent", (void *)pop},
        {"cuModuleLoadData", (void *)load},
        {"cuModuleGetFunction", (void *)get_function},
        {"cuLaunchKernel", (void *)launch},
    };
    *function = functions.count(name) ? functions.at(name) : nullptr;
    return *function ? SUCCESS : NOT_FOUND;
}
