/* One step's way to a peer and back, in chunks of rows, several at a time. Where an image is cut depends on its size
 * alone, and no scale spans two rows or images, so an answer does not depend on what it was batched with. */
#pragma once

#include "server/remote/layer.h"

/* It needs no addresses. */
size_t hg_chunks_scratch_bytes(const hg_step *step);

typedef struct {
    hg_peer *peer;
    hg_lines *lines;
    bool is_checked;

    /* Set or added to by a run: */
    uint64_t far_busy_ns, host_ns;
    bool was_damaged;
} hg_voyage;

/* The step has no residual, and has that scratch. HG_NOT_FOUND if the peer has lost the layer, HG_UNSUPPORTED if no
 * call may be as large as one of its chunks, and otherwise HG_DEVICE. Its output may then be partly written. */
HG_MUST_CHECK hg_status hg_chunks_run(hg_voyage *voyage, const hg_step *step, hg_error *err);
