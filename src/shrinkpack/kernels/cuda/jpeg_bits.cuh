/* This file reads the Huffman codes of a JPEG file, from 32-bit words that have lost the file's stuffed zeros. */
#pragma once

#include "jpeg_header.cuh"

/* The lookup for one table is built where it is used. It has the codes of up to QUICK bits ready. */
template <int QUICK> struct Huffman {
    u16 ready[1 << QUICK]; /* The next bits lead to a code's length x 256 + its symbol, or to 0. */
    u16 ends[16];          /* For each length less 1, these 16 bits are the first to start a longer code. */
    u16 shifts[16];        /* Each takes a code of that length to its place among the symbols. */
    u8 symbols[256];
};

template <int QUICK> DEVICE void read_lengths(const u8 *counts, Huffman<QUICK> &table) {
    int code = 0, symbols = 0;
    ROLLED for (int i = 0; i < 16; i++) {
        table.shifts[i] = symbols - code;
        code += counts[i], symbols += counts[i];
        table.ends[i] = code << (15 - i);
        code *= 2;
    }
    ROLLED for (int i = 0; i < symbols; i++) table.symbols[i] = counts[16 + i];
}

/* Returns the code that 16 bits start with, as in `ready`, if its length is from `shortest` to `longest`. */
template <int QUICK> DEVICE int search(const Huffman<QUICK> &table, int bits, int shortest, int longest) {
    int length = shortest;
    UNROLL for (int i = shortest - 1; i < longest; i++) length += bits >= table.ends[i];
    if (length > longest) return 0;
    return length << 8 | table.symbols[(u8)((bits >> (16 - length)) + table.shifts[length - 1])];
}

template <int QUICK> DEVICE void make_ready(Huffman<QUICK> &table, int entry) {
    table.ready[entry] = search(table, entry << (16 - QUICK), 1, QUICK);
}

/* A reader holds the word that it is in, and the next. */
struct BitReader {
    const u32 *words;
    u32 position, now, next;
};

DEVICE BitReader read_from(const u32 *words, u32 position) {
    const u32 *first = words + position / 32;
    return {words, position, first[0], first[1]};
}

/* Reading this before a code is looked up lets the two waits overlap. */
DEVICE u32 later_word(const BitReader &bits) { return bits.words[bits.position / 32 + 2]; }

DEVICE void skip(BitReader &bits, int count, u32 later) {
    bool leaves_word = bits.position % 32 + count >= 32;
    bits.position += count;
    bits.now = leaves_word ? bits.next : bits.now, bits.next = leaves_word ? later : bits.next;
}

/* This is a code, with the number that follows it. */
struct Coded {
    int zeros, size, value;
    bool is_known;
};

template <int QUICK> DEVICE Coded read_coded(BitReader &bits, const Huffman<QUICK> &table) {
    u32 later = later_word(bits), coming = ((u64)bits.now << 32 | bits.next) << bits.position % 32 >> 32;
    int entry = table.ready[coming >> (32 - QUICK)];
    if (!entry) entry = search(table, coming >> 16, QUICK + 1, 16);
    int length = entry >> 8, size = entry & 15;
    u32 rest = coming << length;
    int value = (u64)rest << size >> 32;
    skip(bits, length + size, later);
    return {entry >> 4 & 15, size, (int)rest < 0 ? value : value + 1 - (1 << size), entry != 0};
}

DEVICE bool ends_block(Coded coded) { return !coded.size && coded.zeros != 15; }

/* Returns the plane of an MCU's block. */
DEVICE int plane_of(int block, int luma_blocks) { return max(block + 1 - luma_blocks, 0); }

/* A mark has all that is needed to start decoding at an MCU: the position of its first bit, and the DC value of each
 * plane. */
struct Mark {
    u64 position : 28;
    i64 luma : 12, blue : 12, red : 12;
};

static_assert(sizeof(Mark) == 8, "see program.py");

/* Returns where a file's coded bits are, once they are words. They start in the scan's header, before their old
 * place. */
DEVICE i64 words_place(const Photo &photo) { return (photo.start + photo.scan - 4) & ~3; }
