#include "models/media/media.h"

#include <pthread.h>

#include "base/module.h"
#include "models/media/module.h"

/* The process has one module, which is never unloaded. */
static pthread_once_t loading = PTHREAD_ONCE_INIT;
static const hg_media_ops *ops;
static hg_error absence;

static void load(void) {
    static const hg_module module = {"libhelmgemm_media.so", "HELMGEMM_MEDIA_MODULE", "FFmpeg's libraries are",
                                     HG_MEDIA_ENTRY};
    void *entry;
    if (hg_module_load(&module, &entry, &absence) == HG_OK) ops = ((hg_media_start_function *)entry)();
}

static hg_status check(size_t file_bytes, hg_error *err) {
    if (!file_bytes) return hg_fail(err, HG_INVALID, "the file is empty");
    pthread_once(&loading, load);
    return ops ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "this server cannot decode media: %s", absence.text);
}

hg_status hg_audio_open(const hg_audio_request *request, hg_audio **out, hg_error *err) {
    *out = NULL;
    HG_TRY(check(request->file.bytes, err));
    return ops->open_audio(request, out, err);
}

void hg_audio_close(hg_audio *audio) {
    if (audio) ops->close_audio(audio);
}

hg_status hg_audio_read(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err) {
    return ops->read_audio(audio, samples, wanted, count, err);
}

hg_status hg_picture_decode(const void *file, size_t file_bytes, int64_t max_pixels, hg_arena *arena, hg_picture *out,
                            hg_error *err) {
    HG_TRY(check(file_bytes, err));
    return ops->decode_picture(file, file_bytes, max_pixels, arena, out, err);
}
