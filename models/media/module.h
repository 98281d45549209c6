/* What the media module exports: the functions of media.h. */
#pragma once

#include "models/media/media.h"

typedef struct {
    hg_status (*open_audio)(const hg_audio_request *request, hg_audio **out, hg_error *err);
    void (*close_audio)(hg_audio *audio);
    hg_status (*read_audio)(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err);
    hg_status (*decode_picture)(const void *file, size_t file_bytes, int64_t max_pixels, hg_arena *arena,
                                hg_picture *out, hg_error *err);
} hg_media_ops;

#define HG_MEDIA_ENTRY "hg_media_start"
typedef const hg_media_ops *hg_media_start_function(void);
