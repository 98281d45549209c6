/* Packets to mono samples at one rate, a few at a time. */
#include <libswresample/swresample.h>
#include <math.h>

#include "models/media/ffmpeg/parts.h"

enum { MAX_CHANNELS = 64, LEAST_RATE = 1000, MOST_RATE = 768000, MAX_READ_SAMPLES = 1 << 20 };

/* About what FFmpeg holds for one file, beside its index. */
enum { DECODER_BYTES = 2 << 20 };

/* Tags at a file's end and the seams of joined files often look like a broken packet, so lossy sound may have a few,
 * and lossless sound after its last sample. */
enum { FREE_FAULTS = 4, PACKETS_PER_FAULT = 100 };

struct hg_audio {
    hg_audio_request request;
    hg_container container;
    AVCodecContext *decoder;
    AVPacket *packet;
    AVFrame *frame;
    SwrContext *resampler;
    int rate, channel_count, sample_format; /* that the resampler takes */
    bool has_frame;                         /* which the resampler has not had yet */
    bool has_ended;                         /* the decoder has no more */
    int64_t packet_count, fault_count, sample_count;
    int64_t decoded_count; /* of samples at the file's own rate */
    size_t index_bytes;    /* charged to the budget */
};

/* FFmpeg takes a failed read for the file's end. */
static hg_status blame_reading(const hg_audio *audio, hg_status status, hg_error *err) {
    if (audio->container.read_status == HG_OK) return status;
    *err = audio->container.read_error;
    return audio->container.read_status;
}

static hg_status start(hg_audio *audio, hg_error *err) {
    audio->packet = av_packet_alloc();
    audio->frame = av_frame_alloc();
    if (!audio->packet || !audio->frame) return hg_ffmpeg_fail(AVERROR(ENOMEM), "", err);
    HG_TRY(hg_container_init(&audio->container, &audio->request, err));
    const size_t index_bytes = hg_container_index_bytes(&audio->container);
    HG_TRY(hg_memory_reserve(audio->request.budget, index_bytes, err));
    audio->index_bytes = index_bytes;
    HG_TRY(hg_container_survey(&audio->container, audio->request.max_seconds, audio->packet, err));
    hg_container_fini(&audio->container);
    HG_TRY(hg_container_init(&audio->container, &audio->request, err));

    audio->decoder = avcodec_alloc_context3(audio->container.codec);
    if (!audio->decoder) return hg_ffmpeg_fail(AVERROR(ENOMEM), "", err);
    int code = avcodec_parameters_to_context(audio->decoder, audio->container.stream->codecpar);
    audio->decoder->pkt_timebase = audio->container.stream->time_base;
    if (code >= 0) code = avcodec_open2(audio->decoder, NULL, NULL);
    return code < 0 ? hg_ffmpeg_fail(code, "the sound's header is damaged", err) : HG_OK;
}

hg_status hg_ffmpeg_open_audio(const hg_audio_request *request, hg_audio **out, hg_error *err) {
    hg_ffmpeg_begin();
    HG_TRY(hg_memory_reserve(request->budget, DECODER_BYTES, err));
    hg_audio *audio = av_mallocz(sizeof *audio);
    if (!audio) {
        hg_memory_release(request->budget, DECODER_BYTES);
        return hg_ffmpeg_fail(AVERROR(ENOMEM), "", err);
    }
    audio->request = *request;
    hg_status status = blame_reading(audio, start(audio, err), err);
    if (status == HG_OK)
        *out = audio;
    else
        hg_ffmpeg_close_audio(audio);
    return status;
}

void hg_ffmpeg_close_audio(hg_audio *audio) {
    swr_free(&audio->resampler);
    avcodec_free_context(&audio->decoder);
    av_frame_free(&audio->frame);
    av_packet_free(&audio->packet);
    hg_container_fini(&audio->container);
    hg_memory_release(audio->request.budget, DECODER_BYTES + audio->index_bytes);
    av_free(audio);
}

/* At the end it sends none, which has the decoder give up what it holds. */
static int send_packet(hg_audio *audio) {
    int code;
    do {
        av_packet_unref(audio->packet);
        code = av_read_frame(audio->container.format, audio->packet);
    } while (code >= 0 && audio->packet->stream_index != audio->container.stream->index);
    audio->packet_count++;
    return avcodec_send_packet(audio->decoder, code >= 0 ? audio->packet : NULL);
}

static bool has_all_stated_samples(const hg_audio *audio) {
    const AVStream *stream = audio->container.stream;
    return stream->duration > 0 && av_compare_ts(audio->decoded_count, (AVRational){1, FFMAX(audio->rate, 1)},
                                                 stream->duration, stream->time_base) >= 0;
}

static bool may_skip_fault(hg_audio *audio) {
    bool is_lossless = audio->decoder->codec_id == AV_CODEC_ID_FLAC || audio->decoder->codec_id == AV_CODEC_ID_ALAC;
    return (!is_lossless || has_all_stated_samples(audio)) &&
           ++audio->fault_count <= FREE_FAULTS + audio->packet_count / PACKETS_PER_FAULT;
}

static hg_status decode_frame(hg_audio *audio, hg_error *err) {
    for (;;) {
        int code = avcodec_receive_frame(audio->decoder, audio->frame);
        audio->has_frame = code == 0;
        audio->has_ended = code == AVERROR_EOF;
        if (audio->has_frame) audio->decoded_count += audio->frame->nb_samples;
        if (audio->has_frame || audio->has_ended) return HG_OK;
        if (code == AVERROR(EAGAIN)) code = send_packet(audio);
        if (code < 0 && !may_skip_fault(audio))
            return hg_ffmpeg_fail(code, "the recording is truncated or damaged", err);
    }
}

static hg_status make_resampler(hg_audio *audio, hg_error *err) {
    const AVFrame *frame = audio->frame;
    audio->rate = frame->sample_rate;
    audio->channel_count = frame->ch_layout.nb_channels;
    audio->sample_format = frame->format;
    if (audio->rate < LEAST_RATE || audio->rate > MOST_RATE || audio->channel_count > MAX_CHANNELS)
        return hg_fail(err, HG_INVALID, "the recording has %d channels at %d Hz: expected up to %d, at %d to %d Hz",
                       audio->channel_count, audio->rate, MAX_CHANNELS, LEAST_RATE, MOST_RATE);
    AVChannelLayout mono = AV_CHANNEL_LAYOUT_MONO, all = {AV_CHANNEL_ORDER_UNSPEC, .nb_channels = audio->channel_count};
    double shares[MAX_CHANNELS];
    for (int i = 0; i < audio->channel_count; i++) shares[i] = 1.0 / audio->channel_count;
    int code = swr_alloc_set_opts2(&audio->resampler, &mono, AV_SAMPLE_FMT_FLT, audio->request.sample_rate, &all,
                                   frame->format, audio->rate, 0, NULL);
    if (code >= 0) code = swr_set_matrix(audio->resampler, shares, MAX_CHANNELS);
    if (code >= 0) code = swr_init(audio->resampler);
    return code < 0 ? hg_ffmpeg_fail(code, "the recording cannot be resampled", err) : HG_OK;
}

static bool frame_fits_resampler(const hg_audio *audio) {
    const AVFrame *frame = audio->frame;
    return frame->sample_rate == audio->rate && frame->ch_layout.nb_channels == audio->channel_count &&
           frame->format == audio->sample_format;
}

/* Gives up to `wanted` samples, perhaps none. A resampler is drained and dropped at the end, and where joined files
 * change their form. */
static hg_status convert_some(hg_audio *audio, float *samples, int wanted, int *count, hg_error *err) {
    const uint8_t *nothing[MAX_CHANNELS] = {0};
    uint8_t *out = (uint8_t *)samples;
    *count = audio->resampler ? swr_convert(audio->resampler, &out, wanted, nothing, 0) : 0;
    if (*count == 0) {
        if (!audio->has_frame && !audio->has_ended) HG_TRY(decode_frame(audio, err));
        if (audio->has_frame && !audio->resampler) HG_TRY(make_resampler(audio, err));
        if (audio->has_frame && frame_fits_resampler(audio)) {
            audio->has_frame = false;
            *count = swr_convert(audio->resampler, &out, wanted, (const uint8_t **)audio->frame->extended_data,
                                 audio->frame->nb_samples);
        } else if (audio->resampler && (*count = swr_convert(audio->resampler, &out, wanted, NULL, 0)) == 0) {
            swr_free(&audio->resampler);
        }
    }
    return *count < 0 ? hg_ffmpeg_fail(*count, "the recording cannot be resampled", err) : HG_OK;
}

static hg_status read_samples(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err) {
    *count = 0;
    for (int added; *count < wanted && (audio->resampler || !audio->has_ended); *count += added)
        HG_TRY(convert_some(audio, samples + *count, (int)hg_min((int64_t)(wanted - *count), MAX_READ_SAMPLES), &added,
                            err));
    audio->sample_count += (int64_t)*count;
    if ((double)audio->sample_count > audio->request.max_seconds * audio->request.sample_rate)
        return hg_refuse_length(audio->request.max_seconds, err);
    if (wanted && !audio->sample_count)
        return hg_fail(err, HG_INVALID, "the recording is truncated or damaged: none of it decodes");
    for (size_t i = 0; i < *count; i++)
        if (!isfinite(samples[i])) return hg_fail(err, HG_INVALID, "the recording has samples that are not finite");
    return HG_OK;
}

hg_status hg_ffmpeg_read_audio(hg_audio *audio, float *samples, size_t wanted, size_t *count, hg_error *err) {
    hg_ffmpeg_begin();
    return blame_reading(audio, read_samples(audio, samples, wanted, count, err), err);
}
