/* The numbers that kernels/codes.py and kernels/program.py use. Both the CPU kernel and the CUDA kernel read them. */
#pragma once

/* RGBX is a decoded JPEG: four bytes for each pixel, of which the first three are its channels. */
typedef enum { UINT8, UINT16, FLOAT32, ID8, ID16, ID32, ID64, FLOAT16, BFLOAT16, TONED, RGBX, TYPES } Type;

typedef enum {
    CROP,
    FLIP_ACROSS,
    FLIP_DOWN,
    TRANSPOSE,
    RESIZE,
    WARP,
    LINEAR,
    TONE,
    SATURATE,
    HUE,
    GRAY,
    ERASE,
    SOLARIZE,
    POSTERIZE,
    AUTOCONTRAST,
    EQUALIZE,
    SHARPEN,
    KEEP,
    MIX,
    PERSPECTIVE,
    BLUR,
    ADD_NOISE,
    ONE_HOT,
    MEET,
    BLEND,
    PASTE,
    SCALE,
    WINDOW,
    LIFT,
    PERMUTE,
    CODES
} Code;

typedef enum { CONSTANT, EDGE, REFLECT, SYMMETRIC } Padding;
typedef enum { NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC } Filter;
typedef enum {
    ANTIALIAS = 1,
    LEVELS = 2,
    CLAMP = 4,
    CONTRAST = 8,
    NOISE = 16,
    UNFADED = 32,
    LAST = 64,
    AS_PILLOW = 128,
    FLAT = 256
} Flag;
typedef enum { COPY, AFFINE, DIVIDE } Scaling;

/* In sigmas. A blur's taps beyond it weigh less than a millionth of the middle one. */
#define BLUR_REACH 5.3f
