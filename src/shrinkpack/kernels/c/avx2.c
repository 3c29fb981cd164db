/* This file compiles the vector code for 32 bytes. module.c calls it only on a processor that has AVX2 and FMA. */

#include "kernels.h"

#ifdef __x86_64__
/* The system's headers come first, so that their functions are not declared for AVX2. */
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define WIDTH 32
#include "png.h"
#include "program.h"
#include "resample.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels AVX2 = {"avx2", feed_png, run, resample};
#endif
