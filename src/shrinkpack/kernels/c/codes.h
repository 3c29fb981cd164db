/* These are the numbers that kernels/codes.py and kernels/program.py use. Both the CPU kernel and the CUDA kernel read
 * them. */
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
    CURVE,
    SHIFT_HSV,
    TO_LAB,
    FROM_LAB,
    CLAHE,
    TILES,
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
    FLAT = 256,
    COLOURLESS = 512
} Flag;
typedef enum { COPY, AFFINE, DIVIDE } Scaling;

/* Two further bits of a warp's flags hold the Padding that it shows outside the sample. */
#define BORDER_OF(flags) ((flags) >> 10 & 3)

/* A blur's taps beyond this many sigmas weigh less than a millionth of the middle one. */
#define BLUR_REACH 5.3f

/* A pixel whose channels differ by less than half a level is gray, and gains no saturation. */
#define LEAST_CHROMA (0.5f / 255)

/* These matrices lead from linear sRGB to CIE XYZ, scaled so that white is (1, 1, 1), and back. */
#define RGB_TO_XYZ                                                                                                     \
    {                                                                                                                  \
        {0.433953f, 0.376219f, 0.189828f}, {0.212671f, 0.71516f, 0.072169f}, { 0.017758f, 0.109477f, 0.872765f }       \
    }
#define XYZ_TO_RGB                                                                                                     \
    {                                                                                                                  \
        {3.079933f, -1.53715f, -0.542783f}, {-0.921235f, 1.875991f, 0.045244f}, { 0.052891f, -0.204043f, 1.151152f }   \
    }
