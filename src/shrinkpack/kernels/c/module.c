/* This is the binding to Python, on the stable ABI. _native.pyi describes each function.
 *
 * Every size, type and alignment is checked here. What depends on a sample's own arguments is checked where they are
 * used, so no call can make a kernel touch memory outside its buffers. */

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "pool.h"

static const Kernels *kernels = &BASELINE;

static bool require(bool holds, const char *what) {
    if (!holds) PyErr_SetString(PyExc_ValueError, what);
    return holds;
}

static bool succeeded(Status status) {
    if (status == NO_MEMORY) return PyErr_NoMemory(), false;
    return require(status != BAD_FILTER, "a row has an unknown filter") &&
           require(status == DONE, "the program does not fit its samples");
}

static bool is_aligned(const Py_buffer *buffer, Index item) {
    return require((uintptr_t)buffer->buf % item == 0 && buffer->len % item == 0, "a buffer is not of whole items");
}

static bool is_shape(Shape s) {
    return require(MIN(s.channels, MIN(s.height, s.width)) >= 1 &&
                       MAX(s.channels, MAX(s.height, s.width)) <= MAX_SIDE &&
                       s.height * s.width <= MAX_VALUES / s.channels,
                   "a shape is empty or too large");
}

static PyObject *use(PyObject *module, PyObject *arguments) {
    int widest = 1;
    if (!PyArg_ParseTuple(arguments, "p", &widest)) return NULL;
    kernels = &BASELINE;
#ifdef __x86_64__
    if (widest && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels = &AVX2;
#endif
    return PyUnicode_FromString(kernels->name);
}

/* PNG */

static bool check_png(const Png *png, const Py_buffer *out, const Py_buffer *table) {
    if (!require(png->height >= 1 && png->height <= INT32_MAX && png->width >= 1 && png->width <= MAX_SIDE &&
                     png->bands >= 1 && png->bands <= 4 && (png->depth == 1 || png->depth == 2),
                 "no PNG has this layout"))
        return false;
    Index item = png->depth, count = png->height * png->width * png->bands;
    if (png->down) {
        /* These limits keep a column's sum of 16-bit values, and a box's sum of levels, in 32 bits. */
        bool boxes = png->down >= 1 && png->down <= 65536 && png->across >= 1 && png->across <= MAX_SIDE &&
                     png->down * png->across < 1 << 24;
        bool colours = png->bands != 2 && (png->channels == 1 || (png->channels == 3 && png->bands > 1));
        bool values = png->wide ? png->depth == 2 && png->channels == png->bands && !table->buf
                                : !table->buf || table->len == (Index)1 << 8 * png->depth;
        if (!require(boxes && colours && values, "this PNG cannot be reduced so")) return false;
        item = png->wide ? 4 : 1;
        count = ((png->height - 1) / png->down + 1) * ((png->width - 1) / png->across + 1) * png->channels;
    }
    return is_aligned(out, item) && require(out->len == count * item, "the output has the wrong size");
}

static bool feed_pieces(Png *png, PyObject *pieces) {
    const Kernels *chosen = kernels;
    PyObject *iterator = PyObject_GetIter(pieces), *piece;
    while (iterator && !PyErr_Occurred() && png->row < png->height && (piece = PyIter_Next(iterator))) {
        Py_buffer data;
        if (PyObject_GetBuffer(piece, &data, PyBUF_SIMPLE) == 0) {
            PyThreadState *thread = PyEval_SaveThread();
            Status status = chosen->feed_png(png, data.buf, data.len);
            PyEval_RestoreThread(thread);
            PyBuffer_Release(&data);
            succeeded(status);
        }
        Py_DECREF(piece);
    }
    Py_XDECREF(iterator);
    free(png->band), free(png->levels), free(png->sums);
    return !PyErr_Occurred() && require(png->row == png->height, "there are too few rows");
}

static PyObject *read_png(PyObject *module, PyObject *arguments) {
    Png png = {0};
    PyObject *pieces;
    Py_buffer out, table = {0};
    int wide = 0;
    if (!PyArg_ParseTuple(arguments, "O(nnnn)w*|(nn)np(bbb)z*", &pieces, &png.height, &png.width, &png.bands,
                          &png.depth, &out, &png.down, &png.across, &png.channels, &wide, &png.background[0],
                          &png.background[1], &png.background[2], &table))
        return NULL;
    png.out = out.buf, png.table = table.buf, png.wide = wide;
    bool done = check_png(&png, &out, &table) && feed_pieces(&png, pieces);
    PyBuffer_Release(&out), PyBuffer_Release(&table);
    return done ? PyLong_FromLong(png.peak) : NULL;
}

/* Resampling */

static bool read_taps(Taps *taps, const Py_buffer *table, Index side) {
    if (!is_aligned(table, 4) || !require(taps->step >= 2 && table->len / 4 % taps->step == 0, "a table is uneven"))
        return false;
    taps->table = table->buf, taps->count = table->len / 4 / taps->step;
    for (const int32_t *row = taps->table; row < taps->table + taps->count * taps->step; row += taps->step)
        if (!require(row[0] >= 0 && row[1] >= 0 && row[1] <= taps->step - 2 && row[1] <= side - row[0],
                     "a table reaches outside the image"))
            return false;
    return true;
}

static PyObject *resample(PyObject *module, PyObject *arguments) {
    Py_buffer in, tables[2], out;
    Shape from;
    Taps across, down;
    if (!PyArg_ParseTuple(arguments, "y*(nnn)(y*n)(y*n)w*", &in, &from.height, &from.width, &from.channels, tables,
                          &across.step, tables + 1, &down.step, &out))
        return NULL;
    bool done = is_shape(from) && read_taps(&across, tables, from.width) && read_taps(&down, tables + 1, from.height) &&
                is_shape((Shape){from.channels, MAX(down.count, from.height), across.count}) &&
                require(in.len == from.height * from.width * from.channels &&
                            out.len == down.count * across.count * from.channels,
                        "a buffer has the wrong size");
    if (done) {
        const Kernels *chosen = kernels;
        PyThreadState *thread = PyEval_SaveThread();
        Status status = chosen->resample(in.buf, from, across, down, out.buf);
        PyEval_RestoreThread(thread);
        done = succeeded(status);
    }
    PyBuffer_Release(&in), PyBuffer_Release(tables), PyBuffer_Release(tables + 1), PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* Programs */

/* This holds a program with the Python buffers that it reads. */
typedef struct {
    Program program;
    Index samples; /* It has rows and arguments for this many. */
    Index held;
    Py_buffer buffers[];
} HeldProgram;

static void free_program(PyObject *capsule) {
    HeldProgram *held = PyCapsule_GetPointer(capsule, "program");
    while (held->held) PyBuffer_Release(&held->buffers[--held->held]);
    free(held->program.shards), free(held->program.instructions), free(held);
}

/* Holds a contiguous buffer for as long as the program lives. Returns the number of its items, or -1. */
static Index hold(HeldProgram *held, PyObject *object, Index item, void *pointer) {
    Py_buffer *buffer = &held->buffers[held->held];
    if (PyObject_GetBuffer(object, buffer, PyBUF_SIMPLE) < 0) return -1;
    held->held++;
    memcpy(pointer, &buffer->buf, sizeof buffer->buf);
    return is_aligned(buffer, item) ? buffer->len / item : -1;
}

static bool hold_per_channel(HeldProgram *held, PyObject *object, PerChannel *values) {
    values->count = hold(held, object, sizeof(float), &values->values);
    return values->count >= 0 && require(values->count > 0, "a value for each channel is missing");
}

/* Holds an item for each sample, unless the object is None. */
static bool hold_per_sample(HeldProgram *held, PyObject *object, Index item, void *pointer) {
    Index count = object == Py_None ? held->samples : hold(held, object, item, pointer);
    held->samples = MIN(held->samples, count);
    return count >= 0;
}

static bool hold_shards(HeldProgram *held, PyObject *shards) {
    Program *p = &held->program;
    for (Index i = 0; i < p->shard_count; i++) {
        Index bytes = hold(held, PyTuple_GetItem(shards, i), 1, &p->shards[i].data);
        if (bytes < 0 || !require(bytes % p->row_bytes == 0, "a shard is not of whole rows")) return false;
        p->shards[i + 1].first = p->shards[i].first + bytes / p->row_bytes;
    }
    return true;
}

static bool hold_instruction(HeldProgram *held, PyObject *tuple, Instruction *step) {
    PyObject *arguments, *gain, *offset, *when;
    Shape *s = &step->shape;
    if (!require(PyTuple_Check(tuple), "an instruction is a tuple") ||
        !PyArg_ParseTuple(tuple, "iO(nnn)iiOOO", &step->code, &arguments, &s->channels, &s->height, &s->width,
                          &step->mode, &step->flags, &gain, &offset, &when) ||
        !require(step->code >= 0 && step->code < CODES && step->mode >= 0 && step->mode <= 3, "no such instruction") ||
        !is_shape(*s) || !hold_per_channel(held, gain, &step->gain) || !hold_per_channel(held, offset, &step->offset) ||
        !hold_per_sample(held, when, 1, &step->when))
        return false;
    Index count = hold(held, arguments, sizeof(float), &step->arguments), each = ARGUMENTS[step->code];
    if (count < 0 || !require(each ? count && count % each == 0 : !count, "wrong number of arguments")) return false;
    if (count > each) step->step = each, held->samples = MIN(held->samples, count / each);
    if (step->code != MEET) return true;
    bool is_first = !held->program.meeting;
    held->program.meeting = step;
    return require(is_first && !step->when, "a program has one MEET at most, which is for all samples");
}

static bool hold_conversion(HeldProgram *held, PyObject *tuple) {
    Program *p = &held->program;
    Shape *in = &p->shape, *out = &p->out_shape;
    PyObject *gain, *offset;
    int channels_last;
    if (!require(PyTuple_Check(tuple), "a conversion is a tuple") ||
        !PyArg_ParseTuple(tuple, "i(nnn)i(nnn)iOOp", &p->type, &in->channels, &in->height, &in->width, &p->out_type,
                          &out->channels, &out->height, &out->width, &p->scaling, &gain, &offset, &channels_last) ||
        !is_shape(*in) || !is_shape(*out) || !hold_per_channel(held, gain, &p->gain) ||
        !hold_per_channel(held, offset, &p->offset))
        return false;
    bool writable = p->out_type >= 0 && p->out_type <= BFLOAT16 && (p->out_type <= FLOAT32 || p->out_type >= ID64);
    if (!require(p->type >= 0 && p->type <= ID64 && writable && p->scaling >= 0 && p->scaling <= DIVIDE,
                 "no such type"))
        return false;
    p->raw = false, p->channels_last = channels_last;
    p->out_bytes = out->channels * out->height * out->width * ITEM_BYTES[p->out_type];
    return require(p->row_bytes == in->channels * in->height * in->width * ITEM_BYTES[p->type] &&
                       (p->gain.count == 1 || p->gain.count == out->channels) &&
                       (p->offset.count == 1 || p->offset.count == out->channels),
                   "the conversion does not fit the rows");
}

static PyObject *new_program(PyObject *module, PyObject *arguments) {
    PyObject *shards, *rows, *steps, *conversion;
    Index row_bytes;
    if (!PyArg_ParseTuple(arguments, "O!nOO!O", &PyTuple_Type, &shards, &row_bytes, &rows, &PyTuple_Type, &steps,
                          &conversion) ||
        !require(row_bytes > 0, "a row is empty"))
        return NULL;
    Index shard_count = PyTuple_Size(shards), step_count = PyTuple_Size(steps);
    HeldProgram *held = calloc(1, sizeof *held + (shard_count + 4 * step_count + 3) * sizeof(Py_buffer));
    PyObject *capsule = held ? PyCapsule_New(held, "program", free_program) : PyErr_NoMemory();
    if (!capsule) return free(held), NULL;
    Program *p = &held->program;
    *p = (Program){.shards = calloc(shard_count + 1, sizeof(Shard)),
                   .shard_count = shard_count,
                   .instructions = calloc(step_count + 1, sizeof(Instruction)),
                   .instruction_count = step_count,
                   .raw = true,
                   .row_bytes = row_bytes,
                   .out_bytes = row_bytes};
    held->samples = INT32_MAX;
    bool sound = succeeded(p->shards && p->instructions ? DONE : NO_MEMORY) && hold_shards(held, shards) &&
                 hold_per_sample(held, rows, sizeof(int64_t), &p->rows) &&
                 (conversion == Py_None ? require(!step_count, "no conversion") : hold_conversion(held, conversion));
    for (Index i = 0; sound && i < step_count; i++)
        sound = hold_instruction(held, PyTuple_GetItem(steps, i), &p->instructions[i]);
    if (!sound) Py_CLEAR(capsule);
    return capsule;
}

/* Threads */

/* This holds a job with what must outlive it. */
typedef struct {
    Job job;
    PyObject *program;
    Py_buffer out;
} HeldJob;

static Job *free_job(Job *job) {
    HeldJob *held = (HeldJob *)job;
    Job *next = job->next;
    PyBuffer_Release(&held->out);
    Py_DECREF(held->program);
    free(held);
    return next;
}

/* A helper may be waiting for a slow disk, so Python's other threads go on while it is joined. */
static void free_pool(PyObject *capsule) {
    Pool *pool = PyCapsule_GetPointer(capsule, "pool");
    PyThreadState *thread = PyEval_SaveThread();
    Job *job = pool_free(pool);
    PyEval_RestoreThread(thread);
    while (job) job = free_job(job);
}

static PyObject *new_pool(PyObject *module, PyObject *arguments) {
    int helpers;
    if (!PyArg_ParseTuple(arguments, "i", &helpers) || !require(helpers >= 0 && helpers <= 4096, "too many threads"))
        return NULL;
    Pool *pool = pool_new(helpers);
    PyObject *capsule = pool ? PyCapsule_New(pool, "pool", free_pool) : PyErr_NoMemory();
    if (pool && !capsule) pool_free(pool);
    return capsule;
}

/* A capsule has a context while a thread is in `finish`, without the GIL. */
static Pool *idle_pool(PyObject *capsule) {
    Pool *pool = PyCapsule_GetPointer(capsule, "pool");
    return pool && require(!PyCapsule_GetContext(capsule), "another thread is using this pool") ? pool : NULL;
}

static PyObject *submit(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *program;
    Index first;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "OOnw*", &capsule, &program, &first, &out)) return NULL;
    Pool *pool = idle_pool(capsule);
    HeldProgram *held = pool ? PyCapsule_GetPointer(program, "program") : NULL;
    const Program *p = held ? &held->program : NULL;
    HeldJob *job = NULL;
    if (!p || !is_aligned(&out, p->raw ? 1 : ITEM_BYTES[p->out_type]) ||
        !require(out.len % p->out_bytes == 0, "the output is not of whole samples") ||
        !require(first >= 0 && first <= held->samples - out.len / p->out_bytes, "the program has no such samples") ||
        !succeeded((job = malloc(sizeof *job)) ? DONE : NO_MEMORY))
        return PyBuffer_Release(&out), NULL;
    Job fresh = {.kernels = kernels, .program = p, .out = out.buf, .first = first, .count = out.len / p->out_bytes};
    *job = (HeldJob){fresh, Py_NewRef(program), out};
    pool_submit(pool, &job->job);
    Py_RETURN_NONE;
}

static PyObject *finish(PyObject *module, PyObject *arguments) {
    PyObject *capsule;
    int waits = 1;
    Pool *pool = PyArg_ParseTuple(arguments, "O|p", &capsule, &waits) ? idle_pool(capsule) : NULL;
    if (!pool) return NULL;
    PyCapsule_SetContext(capsule, pool);
    PyThreadState *thread = PyEval_SaveThread();
    Job *job = pool_finish(pool, waits);
    PyEval_RestoreThread(thread);
    PyCapsule_SetContext(capsule, NULL);
    if (!job) Py_RETURN_FALSE;
    Status status = job->status;
    free_job(job);
    return succeeded(status) ? Py_NewRef(Py_True) : NULL;
}

/* Takes one decoded sample through a program of two steps, which is too short-lived to be worth Python objects. */
static PyObject *resized_crop(PyObject *module, PyObject *arguments) {
    PyObject *capsule;
    Py_buffer in, out, fill;
    Shard shards[2] = {[1].first = 1};
    float box[4], corner[2], one = 1;
    Instruction steps[2] = {{RESIZE, .arguments = box, .gain = {&one, 1}, .offset = {&one, 1}},
                            {CROP, .arguments = corner, .gain = {&one, 1}}};
    Program p = {shards, 1, .instructions = steps, .instruction_count = 2};
    Shape *from = &p.shape, *resized = &steps[0].shape, *to = &p.out_shape;
    if (!PyArg_ParseTuple(arguments, "Oy*i(nnn)(ffffnnffnn)iiy*w*", &capsule, &in, &p.type, &from->channels,
                          &from->height, &from->width, box, box + 1, box + 2, box + 3, &resized->height,
                          &resized->width, corner, corner + 1, &to->height, &to->width, &steps[0].mode, &steps[0].flags,
                          &fill, &out))
        return NULL;
    Pool *pool = idle_pool(capsule);
    to->channels = resized->channels = from->channels, steps[1].shape = *to;
    steps[1].offset = (PerChannel){fill.buf, fill.len / sizeof(float)};
    if (!corner[0] && !corner[1] && to->height == resized->height && to->width == resized->width) p.instruction_count--;
    shards[0].data = in.buf, p.out_type = p.type == RGBX ? UINT8 : p.type;
    p.gain = p.offset = (PerChannel){&one, 1};
    bool done =
        pool && is_shape(*from) && is_shape(*resized) && is_shape(*to) && is_aligned(&fill, sizeof(float)) &&
        require(p.type == UINT8 || p.type == UINT16 || (p.type == RGBX && from->channels == 3), "no such type") &&
        require(steps[0].mode >= 0 && steps[0].mode <= 3, "no such filter") && is_aligned(&out, ITEM_BYTES[p.out_type]);
    if (done) {
        p.row_bytes = (p.type == RGBX ? 1 : from->channels) * from->height * from->width * ITEM_BYTES[p.type];
        p.out_bytes = to->channels * to->height * to->width * ITEM_BYTES[p.out_type];
        done = require(in.len == p.row_bytes && out.len == p.out_bytes, "a buffer has the wrong size");
    }
    if (done) {
        const Kernels *chosen = kernels;
        PyCapsule_SetContext(capsule, pool);
        PyThreadState *thread = PyEval_SaveThread();
        Status status = chosen->run(&p, 0, 1, 0, 1, out.buf, pool_scratch(pool));
        PyEval_RestoreThread(thread);
        PyCapsule_SetContext(capsule, NULL);
        done = succeeded(status);
    }
    PyBuffer_Release(&in), PyBuffer_Release(&fill), PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef FUNCTIONS[] = {
    {"use", use, METH_VARARGS, NULL},
    {"read_png", read_png, METH_VARARGS, NULL},
    {"program", new_program, METH_VARARGS, NULL},
    {"pool", new_pool, METH_VARARGS, NULL},
    {"submit", submit, METH_VARARGS, NULL},
    {"finish", finish, METH_VARARGS, NULL},
    {"resample", resample, METH_VARARGS, NULL},
    {"resized_crop", resized_crop, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&MODULE); }
