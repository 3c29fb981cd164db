/* Each thread takes the next few samples that nobody has, until none is left.
 *
 * So there is no barrier: a thread that the system keeps waiting holds up only the samples in its hands, and the
 * others do the rest. A thread with nothing to do sleeps and never spins, which leaves its core to the training step.
 */

#define _GNU_SOURCE
#include "pool.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* A thread claims this much output at once, which is some 30 microseconds of the lightest work. */
#define CLAIM_BYTES (1 << 18)

typedef struct {
    Pool *pool;
    pthread_t thread;
    Scratch scratch;
} Helper;

struct Pool {
    pid_t process;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    Job *jobs; /* The oldest comes first. */
    bool closing;
    Scratch scratch;
    int started, most;
    int avoided; /* The helpers keep off this core, unless it is -1. */
    Helper helpers[];
};

/* A sample's partner is the one before it, so only the first of a claim has to make its partner too. */
#define LEAST_MIXED 8

static Index claim_size(const Job *job) {
    return MAX(CLAIM_BYTES / job->program->out_bytes, job->program->meeting ? LEAST_MIXED : 1);
}

/* Does some of the oldest job that has samples left, and says whether there was one. The lock is held before and
 * after. */
static bool work(Pool *pool, Scratch *scratch) {
    Job *job = pool->jobs;
    while (job && job->claimed == job->count) job = job->next;
    if (!job) return false;
    Index from = job->claimed, to = job->claimed = MIN(from + claim_size(job), job->count);
    pthread_mutex_unlock(&pool->lock);
    Status status = job->kernels->run(job->program, job->first, job->count, from, to, job->out, scratch);
    pthread_mutex_lock(&pool->lock);
    if (status) job->status = status;
    if ((job->finished += to - from) == job->count) pthread_cond_signal(&pool->has_finished);
    return true;
}

static void *help(void *argument) {
    Helper *helper = argument;
    Pool *pool = helper->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing)
        if (!work(pool, &helper->scratch)) pthread_cond_wait(&pool->has_work, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* Makes the pool this process's. After a fork its helpers are gone, with whatever they held, so its jobs start again.
 */
static void adopt(Pool *pool) {
    if (pool->process == getpid()) return;
    pool->process = getpid(), pool->started = 0;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->has_finished, NULL);
    for (Job *job = pool->jobs; job; job = job->next) job->claimed = job->finished = 0;
}

/* If the system refuses a thread, the others do its share. Signals are left to Python's threads. */
static void start_helpers(Pool *pool, Index count) {
    sigset_t every, before;
    sigfillset(&every);
    /* A fault goes to the thread that caused it. Blocked, it would end the process before any handler could say why. */
    const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&every, faults[i]);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    for (; pool->started < count; pool->started++) {
        Helper *helper = &pool->helpers[pool->started];
        *helper = (Helper){.pool = pool};
        if (pthread_create(&helper->thread, NULL, help, helper)) {
            pool->most = pool->started;
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool->avoided = -1;
}

/* When no core is idle, Linux wakes a helper on the core of the thread that woke it, where it is of no use. So the
 * helpers may use every core that the caller may, but for the one that it is on. */
static void keep_apart(Pool *pool) {
#ifdef __linux__
    int core = sched_getcpu();
    cpu_set_t cores;
    if (core == pool->avoided || core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof cores, &cores)) return;
    if (CPU_COUNT(&cores) > 1) CPU_CLR(core, &cores);
    for (int i = 0; i < pool->started; i++) pthread_setaffinity_np(pool->helpers[i].thread, sizeof cores, &cores);
    pool->avoided = core;
#endif
}

Pool *pool_new(int helpers) {
    Pool *pool = calloc(1, sizeof *pool + helpers * sizeof(Helper));
    if (pool) pool->most = helpers;
    return pool;
}

void pool_submit(Pool *pool, Job *job) {
    adopt(pool);
    pthread_mutex_lock(&pool->lock);
    Job **end = &pool->jobs;
    while (*end) end = &(*end)->next;
    *end = job;
    pthread_mutex_unlock(&pool->lock);
    Index wanted = MIN(job->count / claim_size(job), pool->most);
    if (wanted > pool->started) start_helpers(pool, wanted);
    if (wanted) keep_apart(pool);
    while (wanted--) pthread_cond_signal(&pool->has_work);
}

Job *pool_finish(Pool *pool, bool waits) {
    adopt(pool);
    pthread_mutex_lock(&pool->lock);
    Job *job = pool->jobs;
    while (job && job->finished < job->count) {
        if (work(pool, &pool->scratch)) continue;
        if (waits)
            pthread_cond_wait(&pool->has_finished, &pool->lock);
        else
            job = NULL;
    }
    if (job) pool->jobs = job->next;
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void free_scratch(Scratch *scratch) {
    for (int area = 0; area < AREAS; area++) free(scratch->areas[area].data);
}

Scratch *pool_scratch(Pool *pool) { return &pool->scratch; }

Job *pool_free(Pool *pool) {
    adopt(pool);
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->started; i++) {
        pthread_join(pool->helpers[i].thread, NULL);
        free_scratch(&pool->helpers[i].scratch);
    }
    pthread_cond_destroy(&pool->has_work);
    pthread_cond_destroy(&pool->has_finished);
    pthread_mutex_destroy(&pool->lock);
    free_scratch(&pool->scratch);
    Job *jobs = pool->jobs;
    free(pool);
    return jobs;
}
