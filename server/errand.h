/* Work that belongs to no model, such as a caller's own GEMM. It is queued, shared out and charged as a model's is. */
#pragma once

#include "server/request.h"

typedef struct {
    uint64_t busy_ns[HG_MAX_DEVICES]; /* as the devices' `wait` gives it; on failure too */
    bool is_done;
} hg_slice;

typedef struct hg_errand {
    size_t device;          /* whose workers run it: an index into the service's list */
    uint32_t other_devices; /* a bit for each further one that it may keep busy. The CPU is taken for granted */
    size_t input_bytes;     /* what it holds while it waits */
    /* The CPU's steps in a slice may be paused for others' slices, or fail with HG_BUSY if it is cancelled. Then no
     * lock may be held over them. */
    bool may_pause;

    /* Does the next part of the work, in a few milliseconds if it can: unless it `may_pause`, others are served,
     * and the request may be cancelled, only between slices. `slice` comes zeroed. One request's slices run one after
     * another, but not all on one thread; on a card two requests' may run at once. A failure ends the request with that
     * status. */
    hg_status (*run_slice)(hg_request *request, hg_slice *slice, hg_error *err);
} hg_errand;

/* The accounts' deployment for each model and plan that errands have named. Ready when zeroed; one thread at a time. */
typedef struct hg_errand_book hg_errand_book;

/* NULL if there is no memory. */
hg_deployment *hg_errand_book_find(hg_errand_book **book, hg_accounts *accounts, const hg_ledger_row *row);
void hg_errand_book_destroy(hg_errand_book *book);
