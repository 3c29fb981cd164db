/* This file compiles the vector code for 16 bytes: SSE2 on x86-64 and NEON on Arm, which every such processor has. */

#include "kernels.h"

#define WIDTH 16
#include "png.h"
#include "program.h"
#include "resample.h"

#ifdef __x86_64__
const Kernels BASELINE = {"sse2", feed_png, run, resample};
#else
const Kernels BASELINE = {"neon", feed_png, run, resample};
#endif
