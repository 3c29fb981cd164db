/* This file reads the header of a JPEG file. Only a baseline file that is regular in every way is taken. The CPU
 * decodes all others, and so it alone judges what is damaged. */
#pragma once

#include "platform.cuh"

/* This says where a file lies, where its notes go, and the size that its picture must have. loading/rows/photos.py
 * writes these. */
struct File {
    i64 start, length, notes, height, width;
};

/* A file's notes start with this, and its marks follow. The tables stay in the file, and places count from its
 * start. */
struct Photo {
    i64 start;
    u64 digest;                    /* It is of the file as it was stored. */
    u32 scan;                      /* Its coded bits started here. */
    u32 quantisers[3], huffman[4]; /* The two DC tables come before the two AC tables. */
    int run;                       /* There are this many MCUs from one mark to the next. */
    u16 height, width, restart_interval;
    u8 planes, across, down; /* The last two count the blocks of luma in an MCU. */
    u8 dc_tables[3], ac_tables[3];
    bool is_taken;
};

static_assert(sizeof(Photo) == PHOTO_BYTES, "see program.py");

enum { MOST_FILE_BYTES = 1 << 23 }; /* One thread walks through this many in under a second. */

DEVICE int mcu_columns(const Photo &photo) { return (photo.width + 8 * photo.across - 1) / (8 * photo.across); }
DEVICE int mcu_rows(const Photo &photo) { return (photo.height + 8 * photo.down - 1) / (8 * photo.down); }

enum Marker {
    BASELINE_FRAME = 0xc0,
    HUFFMAN_TABLES = 0xc4,
    FIRST_RESTART = 0xd0,
    START_OF_IMAGE = 0xd8,
    END_OF_IMAGE,
    START_OF_SCAN,
    QUANTISER_TABLES,
    RESTART_INTERVAL = 0xdd,
    FIRST_APPLICATION = 0xe0,
    ADOBE = 0xee,
    COMMENT = 0xfe,
};

DEVICE int number_at(const u8 *bytes) { return bytes[0] << 8 | bytes[1]; }

/* The body of a marker is `length` bytes from place `at`. */
struct Segment {
    const u8 *bytes;
    int at, length;
};

/* Reads the 16 counts of codes by length, and then their symbols. As libjpeg does, it refuses a code of all ones. */
DEVICE bool read_huffman_tables(Segment body, Photo &photo) {
    for (int at = 0; at < body.length;) {
        int kind = body.bytes[at], symbols = 0, code = 0;
        if (kind & 0xee || body.length - at < 17) return false;
        ROLLED for (int length = 1; length <= 16; length++) {
            symbols += body.bytes[at + length];
            code = 2 * code + body.bytes[at + length];
            if (code >= 1 << length) return false;
        }
        if (symbols > 256 || body.length - at - 17 < symbols) return false;
        ROLLED for (int i = 0; i < symbols && kind < 16; i++) if (body.bytes[at + 17 + i] > 15) return false;
        photo.huffman[kind / 8 + kind % 2] = body.at + at + 1;
        at += 17 + symbols;
    }
    return true;
}

DEVICE bool read_frame(Segment body, Photo &photo) {
    const u8 *bytes = body.bytes;
    if (body.length < 9 || bytes[0] != 8 || body.length != 6 + 3 * bytes[5]) return false;
    photo.height = number_at(bytes + 1), photo.width = number_at(bytes + 3), photo.planes = bytes[5];
    int across = bytes[7] >> 4, down = bytes[7] & 15;
    if (photo.planes == 1) { /* A single plane's blocks come one by one, whatever the header says. */
        photo.across = photo.down = 1;
        return is_below(across - 1, 2) && is_below(down - 1, 2);
    }
    photo.across = across, photo.down = down;
    if (photo.planes != 3 || bytes[10] != 0x11 || bytes[13] != 0x11) return false;
    bool are_distinct = bytes[6] != bytes[9] && bytes[6] != bytes[12] && bytes[9] != bytes[12];
    bool is_rgb = bytes[6] == 'R' && bytes[9] == 'G' && bytes[12] == 'B';
    return are_distinct && !is_rgb && (bytes[7] == 0x11 || bytes[7] == 0x21 || bytes[7] == 0x22);
}

/* One scan must hold all of every plane. `quantisers` has the places of the four tables, or 0. */
DEVICE bool read_scan(Segment body, const u8 *frame, const u32 *quantisers, Photo &photo) {
    const u8 *bytes = body.bytes;
    if (!frame || body.length != 4 + 2 * photo.planes || bytes[0] != photo.planes) return false;
    ROLLED for (int plane = 0; plane < photo.planes; plane++) {
        const u8 *component = frame + 6 + 3 * plane;
        int tables = bytes[2 + 2 * plane];
        if (bytes[1 + 2 * plane] != component[0] || tables & 0xee || component[2] > 3) return false;
        photo.dc_tables[plane] = tables >> 4, photo.ac_tables[plane] = 2 + tables % 2;
        photo.quantisers[plane] = quantisers[component[2]];
        if (!photo.quantisers[plane] || !photo.huffman[tables >> 4] || !photo.huffman[2 + tables % 2]) return false;
    }
    const u8 *last = bytes + body.length - 3;
    return last[0] == 0 && last[1] == 63 && last[2] == 0;
}

/* Returns the place of the coded data, or 0 if the file is not taken. */
DEVICE int read_header(const u8 *file, int size, Photo &photo) {
    const u8 *frame = nullptr;
    u32 quantisers[4] = {};
    bool may_be_rgb = false;
    if (size < 2 || number_at(file) != (0xff00 | START_OF_IMAGE)) return 0;
    for (int at = 2; size - at >= 4 && file[at] == 0xff;) {
        int marker = file[at + 1];
        Segment body = {file + at + 4, at + 4, number_at(file + at + 2) - 2};
        if (body.length < 0 || body.length > size - body.at) return 0;
        at = body.at + body.length;
        bool is_regular = marker == COMMENT || is_below(marker - FIRST_APPLICATION, 16);
        switch (marker) {
        case START_OF_SCAN:
            return read_scan(body, frame, quantisers, photo) && !(may_be_rgb && photo.planes > 1) ? at : 0;
        case HUFFMAN_TABLES: is_regular = read_huffman_tables(body, photo); break;
        case BASELINE_FRAME:
            is_regular = !frame && read_frame(body, photo);
            frame = body.bytes;
            break;
        case QUANTISER_TABLES:
            is_regular = body.length % 65 == 0;
            for (int table = 0; is_regular && table < body.length; table += 65)
                if ((is_regular = body.bytes[table] < 4)) quantisers[body.bytes[table]] = body.at + table + 1;
            break;
        case RESTART_INTERVAL:
            if ((is_regular = body.length == 2)) photo.restart_interval = number_at(body.bytes);
            break;
        case ADOBE: may_be_rgb |= body.length >= 12 && body.bytes[11] != 1;
        }
        if (!is_regular) return 0;
    }
    return 0;
}
