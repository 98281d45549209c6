/* A thread that does jobs in turn, with a bounded queue. A server's reports are made on it, apart from all serving. */
#pragma once

#include <sys/queue.h>

#include "base/status.h"

typedef struct hg_desk hg_desk;

typedef struct hg_desk_job {
    void (*run)(struct hg_desk_job *job);
    STAILQ_ENTRY(hg_desk_job) link;
} hg_desk_job;

HG_MUST_CHECK hg_status hg_desk_create(size_t max_waiting, hg_desk **out, hg_error *err);
/* Does the jobs that are waiting first. */
void hg_desk_destroy(hg_desk *desk);

/* Never waits. HG_BUSY if the queue is full; otherwise the desk has the job until it calls `run`. */
HG_MUST_CHECK hg_status hg_desk_submit(hg_desk *desk, hg_desk_job *job, hg_error *err);
