/* This file decodes a box of a marked file, with libjpeg-turbo's arithmetic, and so to Pillow's very pixels. */
#pragma once

#include "jpeg_bits.cuh"

/* This is a box of one photo. loading/decode/launches.py writes these. Places are in the scratch memory.
 *
 * Its left and its width are multiples of 4, so it may reach into the padding of the last MCU. */
struct Box {
    i64 top, left, height, width;
    /* Luma and chroma go to three planes, which cover whole MCUs round the box and a pixel beyond it. */
    i64 planes, planes_top, planes_left, planes_height, planes_width;
    i64 pixels; /* The box itself lies here, channel by channel. */
};

struct DecodingTables {
    short coefficients[64][THREADS];
    Huffman<10> huffman[4];
    u8 quantisers[3][64];
    u8 places[64]; /* The coefficients go to these places in a block, in the order of their codes. */
};

static_assert(sizeof(DecodingTables) == DECODING_SHARED_BYTES, "see program.py");

/* Coefficients are coded along the diagonals, up and down in turn. */
DEVICE int zigzag_number(int y, int x) {
    bool is_late = y + x > 7; /* A late diagonal is the mirror image of an early one. */
    if (is_late) y = 7 - y, x = 7 - x;
    int diagonal = y + x, number = diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? y : x);
    return is_late ? 63 - number : number;
}

/* The whole block must call this. */
DEVICE void build_tables(const u8 *file, const Photo &photo, DecodingTables &tables) {
    EACH(number, 4)
        if (photo.huffman[number]) read_lengths(file + photo.huffman[number], tables.huffman[number]);
    EACH(i, 64 * photo.planes) tables.quantisers[i / 64][i % 64] = file[photo.quantisers[i / 64] + i % 64];
    EACH(i, 64) tables.places[zigzag_number(i / 8, i % 8)] = i;
    ROLLED for (int i = 0; i < 64; i++) tables.coefficients[i][threadIdx.x] = 0;
    __syncthreads();
    EACH(i, 4 << 10)
        if (photo.huffman[i >> 10]) make_ready(tables.huffman[i >> 10], i % 1024);
    __syncthreads();
}

/* This is the inverse DCT of Loeffler, Ligtenberg and Moschytz, with libjpeg's constants of 13 bits and its rounding.
 * The sums are unsigned, since they may wrap on their way to a result that fits. */
template <int STEP, int SHIFT> DEVICE void inverse_dct(int *values) {
    u32 in[8];
    UNROLL for (int i = 0; i < 8; i++) in[i] = values[i * STEP];
    u32 half = 1 << (SHIFT - 1), sum = ((in[0] + in[4]) << 13) + half, difference = ((in[0] - in[4]) << 13) + half;
    u32 outer = in[2] * 10703 + in[6] * 4433, inner = in[2] * 4433 - in[6] * 10704;
    u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
    u32 three_seven = in[3] + in[7], one_five = in[1] + in[5];
    u32 low = one_five * 9633 - three_seven * 6436, high = three_seven * 9633 + one_five * 6437;
    u32 odd[4] = {in[1] * 4926 - in[7] * 7373 + high, in[3] * 4177 - in[5] * 20995 + low,
                  high - in[5] * 4176 - in[3] * 20995, low - in[7] * 4927 - in[1] * 7373};
    UNROLL for (int i = 0; i < 4; i++) {
        values[i * STEP] = (int)(even[i] + odd[i]) >> SHIFT;
        values[(7 - i) * STEP] = (int)(even[i] - odd[i]) >> SHIFT;
    }
}

/* Turns this thread's coefficients into 8 x 8 pixels, and clears them. `out` and `pitch` are multiples of 8. */
DEVICE void write_block(DecodingTables &tables, u8 *out, int pitch) {
    int values[64];
    UNROLL for (int i = 0; i < 64; i++) {
        values[i] = tables.coefficients[i][threadIdx.x];
        tables.coefficients[i][threadIdx.x] = 0;
    }
    UNROLL for (int x = 0; x < 8; x++) inverse_dct<8, 11>(values + x);
    UNROLL for (int y = 0; y < 8; y++) {
        inverse_dct<1, 18>(values + 8 * y);
        u32 halves[2] = {};
        UNROLL for (int x = 0; x < 8; x++) halves[x / 4] |= (u32)clamp(values[8 * y + x] + 128, 0, 255) << x % 4 * 8;
        *(u64 *)(out + y * pitch) = (u64)halves[1] << 32 | halves[0];
    }
}

/* Decodes from mark `number` up to MCU `last`, or to the next mark. The MCUs before `first` are only passed over. */
DEVICE void decode_run(const u8 *data, const Photo &photo, int number, int first, int last, const Box &box, u8 *planes,
                       DecodingTables &tables) {
    Mark mark = ((const Mark *)(&photo + 1))[number];
    BitReader bits = read_from((const u32 *)(data + words_place(photo)), mark.position);
    int luma = mark.luma, blue = mark.blue, red = mark.red;
    int across = photo.across, down = photo.down, luma_blocks = across * down, columns = mcu_columns(photo);
    int pitch = box.planes_width;
    ROLLED for (int mcu = number * photo.run; mcu <= min(last, (number + 1) * photo.run - 1); mcu++) {
        if (photo.restart_interval && mcu % photo.restart_interval == 0) {
            skip(bits, -bits.position % 8, later_word(bits));
            luma = blue = red = 0;
        }
        bool is_wanted = mcu >= first;
        int top = mcu / columns * 8 * down - box.planes_top, left = mcu % columns * 8 * across - box.planes_left;
        ROLLED for (int block = 0; block < luma_blocks + photo.planes - 1; block++) {
            int plane = plane_of(block, luma_blocks),
                change = read_coded(bits, tables.huffman[photo.dc_tables[plane]]).value;
            int dc = plane == 0 ? luma += change : plane == 1 ? blue += change : red += change;
            const u8 *quantisers = tables.quantisers[plane];
            const Huffman<10> &ac = tables.huffman[photo.ac_tables[plane]];
            if (is_wanted) tables.coefficients[0][threadIdx.x] = dc * quantisers[0];
            for (int k = 1; k < 64; k++) {
                Coded coded = read_coded(bits, ac);
                if (ends_block(coded)) break;
                k += coded.zeros;
                if (is_wanted) tables.coefficients[tables.places[k]][threadIdx.x] = coded.value * quantisers[k];
            }
            int y = plane ? top >> (down - 1) : top + (block >> (across - 1)) * 8;
            int x = plane ? left >> (across - 1) : left + (block & (across - 1)) * 8;
            if (is_wanted) write_block(tables, planes + (plane * box.planes_height + y) * pitch + x, pitch);
        }
    }
}

/* Finds the chroma less 128 at four pixels from (y, x) on, by libjpeg's "fancy" upsampling, which it leaves out where a
 * plane is under 3 wide. */
DEVICE void chroma_of_four(const Photo &photo, const Box &box, const u8 *plane, int y, int x, int (&chroma)[4]) {
    int pitch = box.planes_width, halves_rows = photo.down - 1, across = x - (int)box.planes_left;
    int row = ((y - (int)box.planes_top) >> halves_rows) * pitch;
    if (photo.across == 1 || photo.width < 5) {
        UNROLL for (int k = 0; k < 4; k++) chroma[k] = plane[row + ((across + k) >> (photo.across - 1))] - 128;
        return;
    }
    int last_row = (photo.height - 1) >> 1, to_last = ((photo.width - 1) >> 1) - (x >> 1), sums[4];
    int to_other = halves_rows ? (clamp((y >> 1) + (y & 1) * 2 - 1, 0, last_row) - (y >> 1)) * pitch : 0;
    const u8 *own = plane + (u32)(row + (across >> 1)), *other = own + to_other;
    UNROLL for (int k = 0; k < 2; k++) sums[k + 1] = 3 * own[k] + other[k];
    if (to_last < 1) sums[2] = sums[1];
    sums[0] = x ? 3 * own[-1] + other[-1] : sums[1];
    sums[3] = to_last > 1 ? 3 * own[2] + other[2] : sums[2];
    int even = (halves_rows ? 8 : 4) - 16 * 128, odd = (halves_rows ? 7 : 8) - 16 * 128; /* libjpeg rounds so. */
    UNROLL for (int k = 0; k < 4; k++) chroma[k] =
        (3 * sums[1 + k / 2] + sums[k / 2 + k % 2 * 2] + (k % 2 ? odd : even)) >> 4;
}

/* Makes four pixels from (y, x) on, as a word for each channel. */
DEVICE void colour_four(const Photo &photo, const Box &box, const u8 *planes, int y, int x, u32 (&pixels)[3]) {
    int pitch = box.planes_width, blue[4], red[4];
    u32 lumas = *(const u32 *)(planes + (u32)((y - (int)box.planes_top) * pitch + x - (int)box.planes_left));
    UNROLL for (int c = 0; c < 3; c++) pixels[c] = photo.planes == 3 ? 0 : lumas;
    if (photo.planes != 3) return;
    chroma_of_four(photo, box, planes + box.planes_height * pitch, y, x, blue);
    chroma_of_four(photo, box, planes + 2 * box.planes_height * pitch, y, x, red);
    UNROLL for (int k = 0; k < 4; k++) {
        /* The constants are those of JFIF, times 2^16. */
        int luma = (lumas >> 8 * k & 255) << 16 | 1 << 15;
        int sums[3] = {luma + 91881 * red[k], luma - 22554 * blue[k] - 46802 * red[k], luma + 116130 * blue[k]};
        UNROLL for (int c = 0; c < 3; c++) pixels[c] |= (u32)clamp(sums[c] >> 16, 0, 255) << 8 * k;
    }
}
