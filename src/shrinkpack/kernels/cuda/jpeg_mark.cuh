/* One walk through a whole file checks every code and writes the marks. Decoding then trusts the file. */
#pragma once

#include "jpeg_bits.cuh"

/* This bounds the norm of a block's coefficients. No picture gives much more than 1,024. Up to this, libjpeg's 16-bit
 * sums cannot overflow, and so any processor gives the same pixels. */
enum { MOST_NORM = 2000 };

struct MarkingTables {
    Huffman<8> huffman[4];
    u8 quantisers[3][64];
    u32 spacing; /* This makes neighbouring threads use other banks. */
};

static_assert(MARKED_AT_ONCE * sizeof(MarkingTables) == MARKING_SHARED_BYTES, "see program.py");

/* Rewrites coded data in place, as words whose first byte is highest, without stuffed zeros and restart markers. The
 * words start in the scan's header, so they never catch up with what is still to be read. */
struct Unstuffer {
    const u8 *from, *end;
    u32 *words;
    u32 bytes, word;
};

/* Unstuffs up to the next marker, and returns that. */
DEVICE int unstuff(Unstuffer &u) {
    int marker = 0;
    while (!marker && u.end - u.from >= 2) {
        int byte = *u.from++;
        if (byte == 0xff && (marker = *u.from++)) break;
        u.word = u.word << 8 | byte;
        if (++u.bytes % 4 == 0) u.words[u.bytes / 4 - 1] = u.word;
    }
    if (u.bytes % 4) u.words[u.bytes / 4] = u.word << (32 - u.bytes % 4 * 8);
    return marker;
}

/* Marks the MCUs from `first` to `end`, which have no restart among them. It is one flat loop, so that the threads of a
 * warp, which each have a file of their own, stay in step. */
DEVICE bool mark_interval(const Photo &photo, const MarkingTables &tables, BitReader bits, u32 end_position, int first,
                          int end, Mark *marks) {
    int luma_blocks = photo.across * photo.down, blocks = luma_blocks + photo.planes - 1, run = photo.run;
    int dc_tables = 0, ac_tables = 0; /* Each plane has two bits of these. */
    for (int plane = 0; plane < photo.planes; plane++)
        dc_tables |= photo.dc_tables[plane] << 2 * plane, ac_tables |= photo.ac_tables[plane] << 2 * plane;
    int luma = 0, blue = 0, red = 0, block = 0, k = 0, marked = (first + run - 1) / run;
    float energy = 0;
    for (int mcu = first; mcu < end;) {
        if (mcu == marked * run) marks[marked++] = {bits.position, luma, blue, red};
        int plane = plane_of(block, luma_blocks);
        Coded coded = read_coded(bits, tables.huffman[(k ? ac_tables : dc_tables) >> 2 * plane & 3]);
        int value = coded.value;
        if (!k) value = plane == 0 ? luma += value : plane == 1 ? blue += value : red += value;
        k = !k ? 0 : ends_block(coded) ? 63 : k + coded.zeros;
        if (!coded.is_known || k > 63 || bits.position > end_position || !is_below(value + 2047, 4095)) return false;
        float coefficient = value * tables.quantisers[plane][k];
        energy = fmaf(coefficient, coefficient, energy);
        if (++k < 64) continue;
        if (energy > MOST_NORM * MOST_NORM) return false;
        k = 0, energy = 0;
        if (++block == blocks) block = 0, mcu++;
    }
    return end_position - bits.position < 8;
}

/* Says whether the file can be decoded here, and has its stated size and no more planes than `channels`. */
DEVICE bool mark_photo(u8 *data, const File &own, int channels, MarkingTables &tables, Photo &photo) {
    photo = {own.start, photo.digest};
    u8 *file = data + own.start;
    if (own.length >= MOST_FILE_BYTES || own.length < BYTES_FOR_A_MARK) return false;
    photo.scan = read_header(file, own.length, photo);
    if (!photo.scan || photo.height != own.height || photo.width != own.width || photo.planes > channels) return false;
    if (!photo.height || !photo.width || own.height * own.width > MOST_PIXELS) return false;

    ROLLED for (int number = 0; number < 4; number++) {
        if (!photo.huffman[number]) continue;
        read_lengths(file + photo.huffman[number], tables.huffman[number]);
        ROLLED for (int entry = 0; entry < 256; entry++) make_ready(tables.huffman[number], entry);
    }
    ROLLED for (int i = 0; i < 64 * photo.planes; i++) tables.quantisers[i / 64][i % 64] =
        file[photo.quantisers[i / 64] + i % 64];

    int mcus = mcu_columns(photo) * mcu_rows(photo), interval = photo.restart_interval ? photo.restart_interval : mcus;
    int room = (int)own.length / BYTES_FOR_A_MARK; /* The marks never take more than their share. */
    photo.run = (mcus + room - 1) / room;
    Unstuffer coded = {file + photo.scan, file + own.length, (u32 *)(data + words_place(photo))};
    for (int first = 0; first < mcus; first += interval) {
        u32 position = 8 * coded.bytes;
        int last = min(first + interval, mcus);
        if (unstuff(coded) != (last == mcus ? END_OF_IMAGE : FIRST_RESTART + first / interval % 8)) return false;
        BitReader bits = read_from(coded.words, position);
        if (!mark_interval(photo, tables, bits, 8 * coded.bytes, first, last, (Mark *)(&photo + 1))) return false;
    }
    return true;
}
