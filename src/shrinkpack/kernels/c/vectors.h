/* This file has vectors of WIDTH bytes, in the portable types of gcc and clang.
 *
 * The kernels are written once, with C's own operators on these types. The few steps for which C has no operator are
 * named here, each with its instruction for AVX2, SSE2 and NEON. A 32-byte vector acts as two halves of 16. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if WIDTH == 32
#define NATIVE(avx2, sse2, neon) avx2
typedef __m256i Native;
#elif defined(__x86_64__)
#include <emmintrin.h>
#define NATIVE(avx2, sse2, neon) sse2
typedef __m128i Native;
#else
#include <arm_neon.h>
#define NATIVE(avx2, sse2, neon) neon
typedef uint8x16_t Native;
#endif

#define LANES (WIDTH / 4)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef uint8_t Bytes __attribute__((vector_size(WIDTH)));
typedef uint8_t HalfBytes __attribute__((vector_size(WIDTH / 2)));
typedef uint16_t Words __attribute__((vector_size(WIDTH)));
typedef int32_t Ints __attribute__((vector_size(WIDTH)));
typedef uint32_t Bits __attribute__((vector_size(WIDTH)));
typedef uint64_t Pairs __attribute__((vector_size(WIDTH)));
typedef float Floats __attribute__((vector_size(WIDTH)));

/* Reads a value of any type from any address. */
#define READ(type, address)                                                                                            \
    ({                                                                                                                 \
        type value_;                                                                                                   \
        memcpy(&value_, address, sizeof value_);                                                                       \
        value_;                                                                                                        \
    })

#define ON_BYTES(name, avx2, sse2, neon)                                                                               \
    INLINE Bytes name(Bytes a, Bytes b) { return (Bytes)NATIVE(avx2, sse2, neon)((Native)a, (Native)b); }
#define ON_FLOATS(name, avx2, sse2, neon)                                                                              \
    INLINE Floats name(Floats a, Floats b) { return NATIVE(avx2, sse2, neon)(a, b); }

ON_BYTES(min_bytes, _mm256_min_epu8, _mm_min_epu8, vminq_u8)
ON_BYTES(max_bytes, _mm256_max_epu8, _mm_max_epu8, vmaxq_u8)
ON_BYTES(excess, _mm256_subs_epu8, _mm_subs_epu8, vqsubq_u8) /* This gives a - b, or 0. */
ON_BYTES(mean_rounded_up, _mm256_avg_epu8, _mm_avg_epu8, vrhaddq_u8)
/* These interleave the first, or the last, items of each half of two vectors. */
ON_BYTES(zip_first_bytes, _mm256_unpacklo_epi8, _mm_unpacklo_epi8, vzip1q_u8)
ON_BYTES(zip_last_bytes, _mm256_unpackhi_epi8, _mm_unpackhi_epi8, vzip2q_u8)
ON_FLOATS(zip_first, _mm256_unpacklo_ps, _mm_unpacklo_ps, vzip1q_f32)
ON_FLOATS(zip_last, _mm256_unpackhi_ps, _mm_unpackhi_ps, vzip2q_f32)
/* A NaN in b stays. */
ON_FLOATS(lesser, _mm256_min_ps, _mm_min_ps, vminq_f32)
ON_FLOATS(greater, _mm256_max_ps, _mm_max_ps, vmaxq_f32)

INLINE Words word_excess(Words a, Words b) {
    return (Words)NATIVE(_mm256_subs_epu16((Native)a, (Native)b), _mm_subs_epu16((Native)a, (Native)b),
                         vqsubq_u16(a, b));
}

/* Returns a * b + c, rounded once where the processor can, as torch does. The compiler never fuses by itself. */
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return NATIVE(_mm256_fmadd_ps(a, b, c), a * b + c, vfmaq_f32(c, a, b));
}

INLINE Floats square_root(Floats v) { return NATIVE(_mm256_sqrt_ps, _mm_sqrt_ps, vsqrtq_f32)(v); }

INLINE Floats all(float x) { return NATIVE(_mm256_set1_ps, _mm_set1_ps, vdupq_n_f32)(x); }

INLINE Floats reversed(Floats v) {
    return NATIVE(_mm256_permutevar8x32_ps(v, _mm256_set_epi32(0, 1, 2, 3, 4, 5, 6, 7)), _mm_shuffle_ps(v, v, 0x1b),
                  vrev64q_f32(vextq_f32(v, v, 2)));
}

/* These return the items at even, or odd, places: in each half, those of a and then those of b. */
INLINE Floats evens(Floats a, Floats b) {
    return NATIVE(_mm256_shuffle_ps(a, b, 0x88), _mm_shuffle_ps(a, b, 0x88), vuzp1q_f32(a, b));
}

INLINE Floats odds(Floats a, Floats b) {
    return NATIVE(_mm256_shuffle_ps(a, b, 0xdd), _mm_shuffle_ps(a, b, 0xdd), vuzp2q_f32(a, b));
}

/* Every byte moves up one place, and `first` comes in. */
INLINE Bytes shifted_in(Bytes v, uint8_t first) {
    Native n = (Native)v, in = (Native)((Bytes){0} + first);
    return (Bytes)NATIVE(_mm256_alignr_epi8(n, _mm256_inserti128_si256(in, _mm256_castsi256_si128(n), 1), 15),
                         _mm_or_si128(_mm_slli_si128(n, 1), _mm_srli_si128(in, 15)), vextq_u8(in, n, 15));
}

/* These three widen what they load. */
INLINE Words load_words(const uint8_t *p) {
    return (Words)NATIVE(_mm256_cvtepu8_epi16(READ(__m128i, p)),
                         _mm_unpacklo_epi8(_mm_cvtsi64_si128(READ(int64_t, p)), (Native){0}), vmovl_u8(vld1_u8(p)));
}

INLINE Ints load_uint16(const void *p) {
    return (Ints)NATIVE(_mm256_cvtepu16_epi32(READ(__m128i, p)),
                        _mm_unpacklo_epi16(_mm_cvtsi64_si128(READ(int64_t, p)), (Native){0}),
                        vmovl_u16(READ(uint16x4_t, p)));
}

INLINE Ints load_uint8(const void *p) {
    return (Ints)NATIVE(
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(READ(int64_t, p))),
        _mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(READ(int32_t, p)), (Native){0}), (Native){0}),
        vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(READ(uint32_t, p))))));
}

/* The first half is at p. The second, if there is one, is `apart` bytes further on. */
INLINE Bytes load_halves(const void *p, Index apart) {
#if WIDTH == 32
    return (Bytes)_mm256_set_m128i(READ(__m128i, (const char *)p + apart), READ(__m128i, p));
#else
    return (void)apart, READ(Bytes, p);
#endif
}

INLINE void store_halves(void *p, Index apart, Bytes v) {
#if WIDTH == 32
    _mm_storeu_si128(p, _mm256_castsi256_si128((Native)v));
    _mm_storeu_si128((void *)((char *)p + apart), _mm256_extracti128_si256((Native)v, 1));
#else
    (void)apart, memcpy(p, &v, WIDTH);
#endif
}

/* Rounds four vectors half to even, and stores them as bytes from 0 to 255. A NaN becomes 0. */
INLINE void store_levels(uint8_t *p, const Floats v[4]) {
    Ints wholes[4];
    UNROLL for (int i = 0; i < 4; i++) wholes[i] =
        (Ints)NATIVE(_mm256_cvtps_epi32, _mm_cvtps_epi32, vcvtnq_s32_f32)(lesser(all(255), v[i]));
#if WIDTH == 32
    Native first = _mm256_packs_epi32((Native)wholes[0], (Native)wholes[1]);
    Native mixed = _mm256_packus_epi16(first, _mm256_packs_epi32((Native)wholes[2], (Native)wholes[3]));
    Native bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(__x86_64__)
    Native first = _mm_packs_epi32((Native)wholes[0], (Native)wholes[1]);
    Native bytes = _mm_packus_epi16(first, _mm_packs_epi32((Native)wholes[2], (Native)wholes[3]));
#else
    uint16x8_t first = vcombine_u16(vqmovun_s32((int32x4_t)wholes[0]), vqmovun_s32((int32x4_t)wholes[1]));
    uint16x8_t last = vcombine_u16(vqmovun_s32((int32x4_t)wholes[2]), vqmovun_s32((int32x4_t)wholes[3]));
    Native bytes = vcombine_u8(vmovn_u16(first), vmovn_u16(last));
#endif
    memcpy(p, &bytes, WIDTH);
}

/* From here on, everything is portable. */

INLINE Floats load(const float *p) { return READ(Floats, p); }
INLINE void store(float *p, Floats v) { memcpy(p, &v, WIDTH); }
INLINE Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
INLINE Ints truncated(Floats v) { return __builtin_convertvector(v, Ints); }
INLINE Floats where(Ints chosen, Floats a, Floats b) { return (Floats)((chosen & (Ints)a) | (~chosen & (Ints)b)); }
INLINE Floats magnitude(Floats v) { return (Floats)((Ints)v & INT32_MAX); }
INLINE Floats clamp(Floats v, float low, float high) { return lesser(all(high), greater(all(low), v)); }
/* Rounds half to even, below 2^22, since the sum has no bits left for a fraction. */
INLINE Floats rounded(Floats v) { return v + 0x1.8p23f - 0x1.8p23f; }
INLINE Floats lane_numbers(void) { return load((const float[]){0, 1, 2, 3, 4, 5, 6, 7}); }

/* Takes positive numbers. With a mantissa near 1, the series of 2 atanh((m - 1) / (m + 1)) needs only five terms. */
INLINE Floats logarithm(Floats x) {
    Ints exponent = (Ints)((Bits)x - 0x3f3504f3) >> 23; /* Those are the bits of the root of a half. */
    Floats mantissa = (Floats)((Bits)x - ((Bits)exponent << 23));
    Floats ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio, sum = all(2.0f / 9);
    UNROLL for (int power = 7; power > 0; power -= 2) sum = multiply_add(sum, square, all(2.0f / power));
    return multiply_add(to_floats(exponent), all(0.69314718f), sum * ratio);
}

/* Raises numbers from 0 to 1 to a positive power. Whole halvings go into the exponent, and a series does the rest. */
INLINE Floats raised(Floats x, float power) {
    Floats wanted = clamp(logarithm(x) * power, -80, 80), doublings = rounded(wanted * 1.44269504f);
    Floats rest = multiply_add(doublings, all(-0.69314718f), wanted), sum = all(1.0f / 720);
    static const float SERIES[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLL for (int term = 0; term < 6; term++) sum = multiply_add(sum, rest, all(SERIES[term]));
    return where(x > 0, (Floats)((Bits)sum + ((Bits)truncated(doublings) << 23)), x);
}

/* Transposes the 4 x 4 floats in each half of four vectors. */
INLINE void transpose_floats(Floats v[4]) {
    Floats a = zip_first(v[0], v[2]), b = zip_last(v[0], v[2]), c = zip_first(v[1], v[3]), d = zip_last(v[1], v[3]);
    v[0] = zip_first(a, c), v[1] = zip_last(a, c), v[2] = zip_first(b, d), v[3] = zip_last(b, d);
}

/* Transposes the 16 x 16 bytes in each half of sixteen vectors: four perfect shuffles come to that. */
INLINE void transpose_bytes(Bytes v[16]) {
    UNROLL for (int round = 0; round < 4; round++) {
        Bytes next[16];
        UNROLL for (int i = 0; i < 8; i++) {
            next[2 * i] = zip_first_bytes(v[i], v[i + 8]);
            next[2 * i + 1] = zip_last_bytes(v[i], v[i + 8]);
        }
        UNROLL for (int i = 0; i < 16; i++) v[i] = next[i];
    }
}
