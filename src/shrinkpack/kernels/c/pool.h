/* A pool's threads share out the samples of queued jobs. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "kernels.h"

typedef struct Job {
    const Kernels *kernels;
    const Program *program;
    char *out;
    Index first, count;

    struct Job *next;
    Index claimed, finished; /* These count its samples. */
    Status status;
} Job;

typedef struct Pool Pool;

/* One thread at a time may call these. That thread works too, beside at most `helpers` others. */
Pool *pool_new(int helpers);
void pool_submit(Pool *pool, Job *job);
/* Finishes the oldest job, and hands it back. Returns NULL if there is none or, unless it `waits`, if there is nothing
 * left to do but wait for a helper. */
Job *pool_finish(Pool *pool, bool waits);
/* Returns the calling thread's own working memory. */
Scratch *pool_scratch(Pool *pool);
/* Stops the threads. Returns the list of the jobs that were not handed back. */
Job *pool_free(Pool *pool);
