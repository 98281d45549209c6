#include "base/together.h"

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>

typedef struct {
    void (*task)(void *context, size_t index);
    void *context;
    size_t index;
    pthread_t thread;
    bool has_thread;
} member;

static void *run_member(void *context) {
    const member *self = context;
    self->task(self->context, self->index);
    return NULL;
}

void hg_run_together(size_t count, void (*task)(void *context, size_t index), void *context) {
    assert(count <= HG_MOST_TOGETHER);
    member members[HG_MOST_TOGETHER];
    for (size_t i = 0; i < count; i++) {
        members[i] = (member){task, context, .index = i};
        members[i].has_thread = i > 0 && pthread_create(&members[i].thread, NULL, run_member, &members[i]) == 0;
    }
    for (size_t i = 0; i < count; i++) {
        if (members[i].has_thread)
            pthread_join(members[i].thread, NULL);
        else
            task(context, i);
    }
}
