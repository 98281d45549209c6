/* Recordings and pictures, from a file's bytes. The decoders are in a module that is loaded on first need; without it
 * every call is HG_UNSUPPORTED. They read those bytes and open nothing else. A file's own fault is HG_INVALID. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "base/byte_source.h"

/* One thread at a time. */
typedef struct hg_audio hg_audio;

typedef struct {
    hg_byte_source file; /* its bytes outlive the hg_audio */
    int sample_rate;     /* wanted */
    double max_seconds;
    hg_memory_budget *budget;
} hg_audio_request;

/* Looks the whole file over without decoding it, so as to refuse now one that is cut short or plainly too long. That
 * takes up to some milliseconds for each megabyte. */
HG_MUST_CHECK hg_status hg_audio_open(const hg_audio_request *request, hg_audio **out, hg_error *err);
void hg_audio_close(hg_audio *audio);

/* The next samples, as the mean of the channels, with full scale at 1. Only at the end is `*count` below `wanted`.
 * It can still find that the recording is damaged, or too long. */
HG_MUST_CHECK hg_status hg_audio_read(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err);

enum { HG_PICTURE_CHANNELS = 3 };

/* Red, green and blue bytes. Strides count bytes and may be negative, so that no picture has to be turned upright. The
 * byte after any pixel can be read. */
typedef struct {
    const uint8_t *top_left;
    int64_t width, height, column_stride, row_stride;
} hg_picture;

/* The pixels are in `arena`, and the decoder's own memory is charged to its budget meanwhile. A picture of more than
 * `max_pixels` is refused from its header. Alpha is dropped. Safe from any thread. */
HG_MUST_CHECK hg_status hg_picture_decode(const void *file, size_t file_bytes, int64_t max_pixels, hg_arena *arena,
                                          hg_picture *out, hg_error *err);
