/* The module's entry, and FFmpeg's messages, which go into our errors and never to the log. */
#include "models/media/module.h"

#include <string.h>

#include "models/media/ffmpeg/parts.h"

/* No table that a file declares gets more. */
enum { MAX_ALLOCATION_BYTES = 1 << 29 };

static _Thread_local char complaint[160];

static void keep_first_complaint(void *source, int level, const char *format, va_list arguments) {
    (void)source;
    if (level > AV_LOG_ERROR || complaint[0]) return;
    vsnprintf(complaint, sizeof complaint, format, arguments);
    complaint[strcspn(complaint, "\n")] = '\0';
}

void hg_ffmpeg_begin(void) { complaint[0] = '\0'; }

hg_status hg_ffmpeg_fail(int code, const char *problem, hg_error *err) {
    if (code == AVERROR(ENOMEM) && !complaint[0]) return hg_fail(err, HG_NO_MEMORY, "out of memory decoding the file");
    return hg_fail(err, HG_INVALID, "%s (%s)", problem, complaint[0] ? complaint : av_err2str(code));
}

HG_EXPORT hg_media_start_function hg_media_start;

const hg_media_ops *hg_media_start(void) {
    static const hg_media_ops ops = {hg_ffmpeg_open_audio, hg_ffmpeg_close_audio, hg_ffmpeg_read_audio,
                                     hg_ffmpeg_decode_picture};
    av_log_set_callback(keep_first_complaint);
    av_max_alloc(MAX_ALLOCATION_BYTES);
    return &ops;
}
