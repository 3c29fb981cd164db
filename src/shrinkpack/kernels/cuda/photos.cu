/* These kernels decode crops of JPEG files on the GPU, and resize them.
 *
 * Huffman codes can only be read in order. But training reads the same files many times, so `mark` walks through each
 * once, and notes where every few MCUs start. `restore` readies a file that comes again with those notes. `decode`
 * gives each run of MCUs a thread, and takes only the runs that a box touches. `colour` makes pixels of the result, and
 * `weigh_crops` and `resized_crop` bring those to the batch's size.
 *
 * The boxes and the crops are `count` of many batches, and a launch takes the ones from `first` on. Their places in the
 * scratch memory are counted as if it held them all, so it really starts at `origin`. In the kernels that take `parts`,
 * that many blocks share a sample. */

#include "jpeg_decode.cuh"
#include "jpeg_mark.cuh"
#include "jpeg_restore.cuh"
#include "resize.cuh"

/* Shares a loop among all the threads of a sample. */
#define EACH_OF_SAMPLE(i, count)                                                                                       \
    ROLLED for (u32 i = blockIdx.x % (u32)parts * blockDim.x + threadIdx.x; i < (u32)(count);                          \
                i += (u32)parts * blockDim.x)

/* Reads record `i` of `count`. The host writes one member of all the records after another, which is quickest for
 * it. */
template <class Record> DEVICE Record record_of(const i64 *members, i64 count, i64 i) {
    Record record;
    UNROLL for (int k = 0; k < (int)sizeof(Record) / 8; k++)((i64 *)&record)[k] = members[k * count + i];
    return record;
}

/* Each file gets one block. */
KERNEL(4) restore(u8 *data, const File *files, i64 *notes, u8 *is_taken) {
    const File &file = files[blockIdx.x];
    bool is_ready = restore_photo(data, file, *(Photo *)(notes + file.notes));
    if (!threadIdx.x) is_taken[blockIdx.x] = is_ready;
}
EXPORT(restore)

/* Marks the files that are not taken yet. Each gets one thread, and a block has as many as its shared memory has tables
 * for. */
KERNEL(1) mark(u8 *data, const File *files, i64 first, i64 end, i64 channels, i64 *notes, u8 *is_taken) {
    EACH(lane, MARKED_AT_ONCE) {
        i64 i = first + (i64)blockIdx.x * MARKED_AT_ONCE + lane;
        if (i >= end || is_taken[i]) continue;
        Photo &photo = *(Photo *)(notes + files[i].notes);
        is_taken[i] = photo.is_taken =
            mark_photo(data, files[i], channels, ((MarkingTables *)shared_bytes)[lane], photo);
    }
}
EXPORT(mark)

/* For each box, `places` says where its photo's notes are. */
KERNEL(2)
decode(const u8 *__restrict__ data, const i64 *__restrict__ notes, const i64 *__restrict__ places,
       const i64 *__restrict__ boxes, i64 count, i64 first_box, u8 *__restrict__ scratch, i64 origin, i64 parts) {
    i64 sample = first_box + blockIdx.x / (u32)parts;
    const Box box = record_of<Box>(boxes, count, sample);
    const Photo &photo = *(const Photo *)(notes + places[sample]);
    if (!photo.is_taken) return;
    int top = max((int)box.top - 1, 0) / (8 * photo.down), left = max((int)box.left - 1, 0) / (8 * photo.across);
    int bottom = min((int)(box.top + box.height), photo.height - 1) / (8 * photo.down);
    int right = min((int)(box.left + box.width), photo.width - 1) / (8 * photo.across);
    int runs_in_row = (right - left + photo.run - 1) / photo.run + 1,
        runs = (bottom - top + 1) * runs_in_row; /* This is an upper bound. */
    if (blockIdx.x % (u32)parts * blockDim.x >= (u32)runs) return;
    DecodingTables &tables = *(DecodingTables *)shared_bytes;
    build_tables(data + photo.start, photo, tables);
    u8 *planes = scratch + (box.planes - origin);
    EACH_OF_SAMPLE(i, runs) {
        int row_start = (top + i / runs_in_row) * mcu_columns(photo), first = row_start + left,
            last = row_start + right;
        int number = first / photo.run + i % runs_in_row;
        if (number * photo.run <= last) decode_run(data, photo, number, first, last, box, planes, tables);
    }
}
EXPORT(decode)

KERNEL(4) colour(const i64 *__restrict__ notes, const i64 *__restrict__ places, const i64 *__restrict__ boxes, i64 count,
            i64 first, i64 channels, u8 *scratch, i64 origin, i64 parts) {
    i64 sample = first + blockIdx.x / (u32)parts;
    const Box box = record_of<Box>(boxes, count, sample);
    const Photo photo = *(const Photo *)(notes + places[sample]);
    if (!photo.is_taken) return;
    u32 fours = box.width / 4, plane = box.height * fours;
    u32 *out = (u32 *)(scratch + (box.pixels - origin));
    EACH_OF_SAMPLE(i, plane) {
        u32 pixels[3];
        colour_four(photo, box, scratch + (box.planes - origin), box.top + i / fours, box.left + i % fours * 4, pixels);
        UNROLL for (int c = 0; c < 3; c++) if (c < channels) out[c * plane + i] = pixels[c];
    }
}
EXPORT(colour)

/* This is a crop of one sample, as augment/crops.py describes it: a box, the size that it is resized to, and a window
 * of that. loading/decode/launches.py writes these.
 *
 * For a photo that is not taken, it resizes whatever the scratch memory holds, and the CPU's pixels replace that. */
struct ResizedCrop {
    i64 from, from_plane, from_row; /* These place the box in the scratch memory. */
    i64 box_height, box_width, resized_height, resized_width;
    i64 top, left, height, width;
    i64 filter, weights, to; /* The last two are places in the scratch memory and in the output. */
};

/* Each sample gets one block. */
KERNEL(2) weigh_crops(const i64 *__restrict__ crops, i64 count, i64 first, u8 *scratch,
                                                  i64 origin, i64 flags) {
    const ResizedCrop own = record_of<ResizedCrop>(crops, count, first + blockIdx.x);
    Stretch rows = {(int)own.box_height, (int)own.resized_height, {(int)own.top, 1}, (int)own.height};
    Stretch columns = {(int)own.box_width, (int)own.resized_width, {(int)own.left, 1}, (int)own.width};
    weigh(rows, columns, own.filter, flags, 1, (int *)(scratch + (own.weights - origin)));
}
EXPORT(weigh_crops)

template <int C>
DEVICE void crop_sample(const ResizedCrop &crop, const u8 *box, const int *words, u8 *out, int fill, i64 parts) {
    int height = crop.height, width = crop.width, top = crop.top, left = crop.left, filter = crop.filter;
    int rows = crop.resized_height, columns = crop.resized_width;
    bool is_padded = top < 0 || left < 0 || top + height > rows || left + width > columns;
    const Weights table = *(const Weights *)words;
    Pixels from = pixels_of((char *)box, {ROW, UINT8, 0, (int)crop.from_plane, (int)crop.from_row, 1, {}, 1}, 0);
    EACH_OF_SAMPLE(i, (height + ROWS - 1) / ROWS * width) {
        int y = i / width * ROWS, x = i % width, v[C][ROWS];
        filter_levels(from, table, words, filter, y, x, v);
        if (is_padded)
            EACH_VALUE(c, j)
                if (!is_below(top + y + j, rows) || !is_below(left + x, columns)) v[c][j] = fill >> 8 * c;
        EACH_VALUE(c, j)
            if (!j || y + j < height) out[(u32)((c * height + y + j) * width + x)] = v[c][j];
    }
}

/* `fill` has a byte for each channel. `out` is a batch or, for a crop that another follows, the scratch memory. */
KERNEL(3)
resized_crop(const i64 *__restrict__ crops, i64 count, i64 first, const u8 *scratch, i64 origin, u8 *out,
             i64 out_origin, i64 channels, i64 fill, i64 parts) {
    const ResizedCrop own = record_of<ResizedCrop>(crops, count, first + blockIdx.x / (u32)parts);
    const u8 *box = scratch + (own.from - origin);
    const int *words = (const int *)(scratch + (own.weights - origin));
    if (channels == 3)
        crop_sample<3>(own, box, words, out + (own.to - out_origin), fill, parts);
    else
        crop_sample<1>(own, box, words, out + (own.to - out_origin), fill, parts);
}
EXPORT(resized_crop)
