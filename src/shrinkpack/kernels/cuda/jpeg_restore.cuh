/* A file that was marked before is made ready from the notes that were kept of it. A whole block shares the work.
 *
 * Decoding trusts the marks, so they serve only for the very bytes that they were made from. A digest shows whether the
 * bytes are the same. */
#pragma once

#include "jpeg_bits.cuh"

enum { BYTES_AT_ONCE = 16 }; /* A thread unstuffs this many. */

/* Shared memory has a word for each thread. */
DEVICE u32 *totals() { return (u32 *)shared_bytes; }

/* Returns the sum of this thread's number and of those before it. The whole block must call this. */
CALLED u32 running_total(u32 number) {
    ROLLED for (u32 gap = 1;; gap *= 2) {
        __syncthreads();
        totals()[threadIdx.x] = number;
        __syncthreads();
        if (gap >= blockDim.x) return number;
        if (threadIdx.x >= gap) number += totals()[threadIdx.x - gap];
    }
}

/* Returns the sum over all threads of the last `running_total`. */
DEVICE u32 whole_total() { return totals()[blockDim.x - 1]; }

DEVICE u64 digest_of(const u8 *bytes, int length) {
    u32 first = threadIdx.x ? 0 : length, second = 0;
    EACH(i, (length + 3) / 4) {
        u32 word = 0;
        UNROLL for (int k = 0; k < 4; k++) word |= 4 * i + k < length ? (u32)bytes[4 * i + k] << 8 * k : 0;
        u32 mixed = scramble(word + (u32)i * 0x9e3779b9);
        first += mixed, second += scramble(mixed ^ i);
    }
    running_total(first);
    u64 high = whole_total();
    running_total(second);
    return high << 32 | whole_total();
}

/* Does what `unstuff` did when the file was marked. In such a file, 0xff is data if a zero follows, and else a marker.
 * The words lag at least four bytes behind, so each round writes only where the whole block has read. */
DEVICE void unstuff_together(const u8 *coded, int length, u8 *words) {
    ROLLED for (int round = 0, written = 0; round < length; round += BYTES_AT_ONCE * blockDim.x) {
        int first = round + BYTES_AT_ONCE * threadIdx.x, bytes[BYTES_AT_ONCE + 2], count = 0;
        UNROLL for (int k = 0; k < BYTES_AT_ONCE + 2; k++) bytes[k] = first + k <= length ? coded[first + k - 1] : 0xff;
        bool is_data[BYTES_AT_ONCE];
        UNROLL for (int k = 0; k < BYTES_AT_ONCE; k++) count += is_data[k] =
            bytes[k] != 0xff && (bytes[k + 1] != 0xff || !bytes[k + 2]);
        int at = written + running_total(count) - count;
        UNROLL for (int k = 0; k < BYTES_AT_ONCE; k++) if (is_data[k]) words[at++ ^ 3] = bytes[k + 1];
        written += whole_total();
    }
}

/* Says whether the notes are those of this file, which is then ready. Otherwise they get its digest, for the next
 * time. */
DEVICE bool restore_photo(u8 *data, const File &file, Photo &photo) {
    if (file.length >= MOST_FILE_BYTES) return false;
    Photo kept = photo;
    u64 digest = digest_of(data + file.start, file.length);
    kept.start = file.start;
    if (!threadIdx.x) photo.start = file.start, photo.digest = digest;
    if (!kept.is_taken || kept.digest != digest || kept.height != file.height || kept.width != file.width) return false;
    unstuff_together(data + file.start + kept.scan, file.length - kept.scan, data + words_place(kept));
    return true;
}
