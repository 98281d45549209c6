/* What the module's files share. */
#pragma once

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>

#include "models/media/media.h"

/* Forgets what FFmpeg last complained of on this thread. */
void hg_ffmpeg_begin(void);
/* "PROBLEM (FFmpeg's complaint)" for one of its error codes: HG_NO_MEMORY or HG_INVALID. */
hg_status hg_ffmpeg_fail(int code, const char *problem, hg_error *err);

/* An audio file's packets. It must not move once it is open. */
typedef struct {
    hg_byte_source file;
    int64_t offset;
    hg_status read_status; /* a failure to read is no fault of the file's */
    hg_error read_error;
    AVIOContext *io;
    AVFormatContext *format;
    const AVStream *stream; /* the one to decode */
    const AVCodec *codec;
} hg_container;

/* Finish it on failure too. */
HG_MUST_CHECK hg_status hg_container_init(hg_container *container, const hg_audio_request *request, hg_error *err);
void hg_container_fini(hg_container *container);
/* Gives how many it read, which is 0 past the end and after a failure. */
int64_t hg_container_read(hg_container *container, int64_t at, int64_t wanted, void *out);
/* Before the demuxer reads the headers, and just after. The second also has it read past a placeholder length. */
HG_MUST_CHECK hg_status hg_container_check_layout(hg_container *container, const char *demuxer, hg_error *err);
HG_MUST_CHECK hg_status hg_container_check_sound_bytes(hg_container *container, hg_error *err);
size_t hg_container_index_bytes(const hg_container *container);
/* Reads all the packets, to see that the file is whole and not too long. */
HG_MUST_CHECK hg_status hg_container_survey(hg_container *container, double max_seconds, AVPacket *packet,
                                            hg_error *err);
hg_status hg_refuse_length(double max_seconds, hg_error *err);

hg_status hg_ffmpeg_open_audio(const hg_audio_request *request, hg_audio **out, hg_error *err);
void hg_ffmpeg_close_audio(hg_audio *audio);
hg_status hg_ffmpeg_read_audio(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err);
hg_status hg_ffmpeg_decode_picture(const void *file, size_t file_bytes, int64_t max_pixels, hg_arena *arena,
                                   hg_picture *out, hg_error *err);
