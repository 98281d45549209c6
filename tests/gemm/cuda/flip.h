/* Damages packed weights where they lie, in a card's memory. */
#pragma once

#include "gemm/cuda/products/weights.h"
#include "tests/check.h"

static inline void flip_on_card(hg_device *card, const hg_packed *packed, int64_t offset, char bits) {
    char *at = (char *)((const hg_cuda_weights *)packed)->values + offset, byte;
    hg_queue *queue;
    hg_error err;
    expect_ok(card->ops->queue_create(card, &queue, &err), &err);
    expect_ok(card->ops->download(queue, &byte, at, 1, &err), &err);
    expect_ok(card->ops->wait(queue, &(uint64_t){0}, &err), &err);
    byte ^= bits;
    expect_ok(card->ops->upload(queue, at, &byte, 1, &err), &err);
    expect_ok(card->ops->wait(queue, &(uint64_t){0}, &err), &err);
    card->ops->queue_destroy(queue);
}
