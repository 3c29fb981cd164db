/* This file has all that differs between a GPU and the CPU. The source includes no header of CUDA's, so it needs no
 * toolkit. */
#pragma once

#ifdef __CUDACC__
#define KERNEL(blocks_at_once) extern "C" __global__ void __launch_bounds__(THREADS, blocks_at_once)
#define EXPORT(kernel)
#define DEVICE __device__ __forceinline__
#define CALLED __device__ __noinline__ /* This is for long code that is rare or much reused. */
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

extern __shared__ __align__(16) char shared_bytes[];

DEVICE unsigned short to_float16(float x) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}
#else
#include "on_cpu.cuh"
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

/* Shares a loop among the threads of a block. */
#define EACH(i, count) ROLLED for (int i = threadIdx.x; i < (count); i += blockDim.x)

DEVICE int clamp(int x, int low, int high) { return min(max(x, low), high); }

/* Holds a number between 0 and 1. NaN stays, as in torch. If it IS_FINITE, this costs no instruction of its own. */
template <bool IS_FINITE = false> DEVICE float unit(float x) {
    if (IS_FINITE) return __saturatef(x);
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000; min.NaN.f32 %0, %0, 0f3F800000;" : "+f"(x));
    return x;
#else
    return x < 0 ? 0 : x > 1 ? 1 : x;
#endif
}

DEVICE bool is_below(int x, int end) { return (u32)x < (u32)end; }

/* This is MurmurHash3's finaliser. */
DEVICE u32 scramble(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}
