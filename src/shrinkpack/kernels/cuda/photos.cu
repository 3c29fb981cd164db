/* Decodes crops of JPEG files on the GPU, and resizes them.
 *
 * Huffman codes can only be read in order. But training reads the same files many times, so `mark` walks through each
 * once, and notes where every few MCUs start. `decode` then gives each of those runs a thread, and takes only the runs
 * that a box touches. `colour` makes pixels of the result, and `weigh_cuts` and `cut` bring those to the batch's size.
 *
 * In the kernels that take `parts`, that many blocks share a sample.
 */

#include "jpeg_decode.cuh"
#include "jpeg_mark.cuh"
#include "resize.cuh"

/* Shares a loop among all the threads of a sample. */
#define EACH_OF_SAMPLE(i, count)                                                                                       \
    ROLLED for (int i = blockIdx.x % (int)parts * blockDim.x + threadIdx.x; i < (count); i += (int)parts * blockDim.x)

/* File i is from `offsets[i]` to `offsets[i + 1]`, and should have the height and width `sizes[2 * i]` and the next.
 * A file has a thread, and a block as many files as its shared memory has tables for. */
KERNEL(1) mark(u8 *data, const i64 *offsets, const int *sizes, i64 first, i64 end, i64 channels, Photo *photos, Mark *marks,
          u8 *is_taken) {
    EACH(lane, MARKED_AT_ONCE) {
        i64 i = first + (i64)blockIdx.x * MARKED_AT_ONCE + lane;
        MarkingTables &tables = ((MarkingTables *)shared_bytes)[lane];
        if (i < end)
            is_taken[i] = mark_photo(data, offsets[i], offsets[i + 1], sizes[2 * i], sizes[2 * i + 1], channels, tables,
                                     photos[i], marks);
    }
}
EXPORT(mark)

KERNEL(2) decode(const u8 *__restrict__ data, const Photo *__restrict__ photos, const Mark *__restrict__ marks,
            const Box *__restrict__ boxes, u8 *__restrict__ scratch, i64 parts) {
    const Box &box = boxes[blockIdx.x / (int)parts];
    const Photo &photo = photos[box.photo];
    int top = max((int)box.top - 1, 0) / (8 * photo.down), left = max((int)box.left - 1, 0) / (8 * photo.across);
    int bottom = min((int)(box.top + box.height), photo.height - 1) / (8 * photo.down);
    int right = min((int)(box.left + box.width), photo.width - 1) / (8 * photo.across);
    int runs_in_row = (right - left + photo.run - 1) / photo.run + 1,
        runs = (bottom - top + 1) * runs_in_row; /* at most */
    if (blockIdx.x % (int)parts * (int)blockDim.x >= runs) return;
    DecodingTables &tables = *(DecodingTables *)shared_bytes;
    build_tables(data + photo.start, photo, tables);
    EACH_OF_SAMPLE(i, runs) {
        int row_start = (top + i / runs_in_row) * mcu_columns(photo), first = row_start + left,
            last = row_start + right;
        int number = first / photo.run + i % runs_in_row;
        if (number * photo.run <= last) decode_run(data, photo, marks, number, first, last, box, scratch, tables);
    }
}
EXPORT(decode)

KERNEL(4) colour(const Photo *__restrict__ photos, const Box *__restrict__ boxes, i64 channels, u8 *__restrict__ scratch,
            i64 parts) {
    const Box box = boxes[blockIdx.x / (int)parts];
    const Photo photo = photos[box.photo];
    EACH_OF_SAMPLE(i, box.height * box.width) colour_pixel(photo, box, channels, i, scratch);
}
EXPORT(colour)

/* A cut of one sample, as augment/cuts.py describes it: a box, the size that it is resized to, and a window of that. */
struct Cut {
    i64 from, from_plane, from_row; /* the place of the box in the scratch memory, and the steps to its neighbours */
    i64 box_height, box_width, resized_height, resized_width;
    i64 top, left, height, width;
    i64 weights, to; /* their places in the scratch memory and in the output */
};

DEVICE Filter1D filter_of(const Cut &cut, bool is_across, int filter, int flags) {
    int side = is_across ? cut.box_width : cut.box_height, count = is_across ? cut.resized_width : cut.resized_height;
    return filter == BILINEAR || filter == BICUBIC ? filter_for(side, count, filter, flags) : Filter1D{side, count, 1};
}

/* The weights of the window's rows, and then those of its columns. A block has a sample. */
KERNEL(2)
weigh_cuts(const Cut *__restrict__ cuts, u8 *scratch, i64 filter, i64 flags) {
    const Cut &own = cuts[blockIdx.x];
    float *table = (float *)(scratch + own.weights);
    ROLLED for (int is_across = 0; is_across < 2; is_across++) {
        Filter1D axis = filter_of(own, is_across, filter, flags);
        int first = is_across ? own.left : own.top, count = is_across ? own.width : own.height;
        if (filter == BILINEAR || filter == BICUBIC) {
            weigh(axis, first, count, filter, flags, 1, table);
        } else {
            EACH(i, count) {
                int place = nearest_place(clamp(first + i, 0, axis.count - 1), axis.side, axis.count, filter);
                table[i] = __uint_as_float(place), table[count + i] = 1;
            }
        }
        table += (1 + axis.taps) * count;
    }
}
EXPORT(weigh_cuts)

template <int C>
DEVICE void cut_sample(const Cut &cut, const u8 *scratch, u8 *out, int filter, int flags, int fill, i64 parts) {
    int height = cut.height, width = cut.width;
    Weights down = {(const float *)(scratch + cut.weights), height, filter_of(cut, false, filter, flags).taps};
    Weights across = {down.table + (1 + down.taps) * height, width, filter_of(cut, true, filter, flags).taps};
    View view = {ROW, UINT8, 0, (int)cut.from_plane, (int)cut.from_row, 1, {}, 1};
    EACH_OF_SAMPLE(i, (height + ROWS - 1) / ROWS * width) {
        int first = i / width * ROWS, x = i % width, y[ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) y[j] = min(first + j, height - 1);
        float v[C][ROWS];
        filter_bytes(scratch + cut.from, view, down, across, filter, flags, y, x, v);
        EACH_VALUE(c, j) {
            bool is_inside =
                is_below((int)cut.top + y[j], cut.resized_height) && is_below((int)cut.left + x, cut.resized_width);
            if (first + j < height)
                out[(u32)((c * height + y[j]) * width + x)] = is_inside ? (int)v[c][j] : fill >> 8 * c;
        }
    }
}

/* `fill` has a byte for each channel. `out` is a batch or, for a cut that another follows, the scratch memory. */
KERNEL(3)
cut(const Cut *__restrict__ cuts, const u8 *scratch, u8 *out, i64 channels, i64 filter, i64 flags, i64 fill,
    i64 parts) {
    const Cut &own = cuts[blockIdx.x / (int)parts];
    if (channels == 3)
        cut_sample<3>(own, scratch, out + own.to, filter, flags, fill, parts);
    else
        cut_sample<1>(own, scratch, out + own.to, filter, flags, fill, parts);
}
EXPORT(cut)
