#include "store/query/desk.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct hg_desk {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    STAILQ_HEAD(, hg_desk_job) waiting;
    size_t room;
    bool is_closed;
};

static void *do_jobs(void *context) {
    hg_desk *desk = context;
    pthread_setname_np(pthread_self(), "hg-reports");
    for (;;) {
        pthread_mutex_lock(&desk->lock);
        while (STAILQ_EMPTY(&desk->waiting) && !desk->is_closed) pthread_cond_wait(&desk->has_changed, &desk->lock);
        hg_desk_job *job = STAILQ_FIRST(&desk->waiting);
        if (job) STAILQ_REMOVE_HEAD(&desk->waiting, link);
        desk->room++;
        pthread_mutex_unlock(&desk->lock);
        if (!job) return NULL;
        job->run(job);
    }
}

hg_status hg_desk_create(size_t max_waiting, hg_desk **out, hg_error *err) {
    hg_desk *desk = *out = malloc(sizeof *desk);
    if (!desk) return hg_fail(err, HG_NO_MEMORY, "no memory for the reports' queue");
    *desk = (hg_desk){.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER, .room = max_waiting};
    STAILQ_INIT(&desk->waiting);
    if (pthread_create(&desk->thread, NULL, do_jobs, desk) == 0) return HG_OK;
    free(desk);
    *out = NULL;
    return hg_fail(err, HG_NO_MEMORY, "no thread can be started for reports");
}

void hg_desk_destroy(hg_desk *desk) {
    if (!desk) return;
    pthread_mutex_lock(&desk->lock);
    desk->is_closed = true;
    pthread_cond_signal(&desk->has_changed);
    pthread_mutex_unlock(&desk->lock);
    pthread_join(desk->thread, NULL);
    free(desk);
}

hg_status hg_desk_submit(hg_desk *desk, hg_desk_job *job, hg_error *err) {
    pthread_mutex_lock(&desk->lock);
    const bool has_room = desk->room > 0;
    if (has_room) {
        desk->room--;
        STAILQ_INSERT_TAIL(&desk->waiting, job, link);
        pthread_cond_signal(&desk->has_changed);
    }
    pthread_mutex_unlock(&desk->lock);
    return has_room ? HG_OK : hg_fail(err, HG_BUSY, "too many reports are waiting; ask again shortly");
}
