#include "models/run/tally.h"

#include <pthread.h>
#include <stdlib.h>

struct hg_tally {
    pthread_mutex_t mutex; /* for making lines */
    hg_tally_line *_Atomic newest;
    hg_tally_line *by_layer[]; /* from layer -1 */
};

hg_status hg_tally_create(size_t layer_count, hg_tally **out, hg_error *err) {
    *out = calloc(1, sizeof **out + (layer_count + 1) * sizeof(hg_tally_line *));
    if (!*out) return hg_fail(err, HG_NO_MEMORY, "out of memory for an engine");
    pthread_mutex_init(&(*out)->mutex, NULL);
    return HG_OK;
}

void hg_tally_destroy(hg_tally *tally) {
    for (hg_tally_line *line = tally ? tally->newest : NULL, *older; line; line = older) {
        older = line->older;
        free(line);
    }
    free(tally);
}

hg_tally_line *hg_tally_find(hg_tally *tally, int32_t layer, size_t device, hg_precision precision) {
    pthread_mutex_lock(&tally->mutex);
    hg_tally_line **first = &tally->by_layer[layer + 1], *line = *first, *newest = tally->newest;
    while (line && (line->device != device || line->precision != precision)) line = line->next_of_layer;
    if (!line && (line = malloc(sizeof *line))) {
        *line = (hg_tally_line){0, newest ? newest->number + 1 : 0, layer, device, precision, newest, *first};
        tally->newest = *first = line;
    }
    pthread_mutex_unlock(&tally->mutex);
    return line;
}

hg_tally_line *hg_tally_newest(hg_tally *tally) { return tally->newest; }
