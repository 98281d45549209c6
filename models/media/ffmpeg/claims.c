/* Holds what a file's headers claim to its real size, where FFmpeg would believe them. */
#include <inttypes.h>
#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
#include <string.h>

#include "models/media/ffmpeg/parts.h"

/* Ogg states no length, but each page states its own. */
static hg_status check_last_ogg_page(hg_container *container, hg_error *err) {
    enum { HEADER_BYTES = 27 };
    int64_t at = 0, size = (int64_t)container->file.bytes;
    while (at < size) {
        uint8_t page[HEADER_BYTES + UINT8_MAX] = {0};
        if (!hg_container_read(container, at, sizeof page, page) || memcmp(page, "OggS", hg_min(size - at, 4)) != 0)
            break;
        at += HEADER_BYTES;
        for (int segment = 0; segment < page[HEADER_BYTES - 1]; segment++) at += 1 + page[HEADER_BYTES + segment];
    }
    return at > size ? hg_fail(err, HG_INVALID, "the file is truncated: it ends inside an Ogg page") : HG_OK;
}

/* Sums the samples that the boxes in [at, end) declare. */
static int64_t count_mp4_samples(hg_container *container, int64_t at, int64_t end, int depth) {
    enum { MAX_DEPTH = 12 }; /* FFmpeg reads no deeper */
    int64_t count = 0;
    for (int64_t size; at + 8 <= end && depth < MAX_DEPTH && count <= INT64_MAX / 2; at += size) {
        uint8_t box[28] = {0};
        hg_container_read(container, at, sizeof box, box);
        const char type[5] = {(char)box[4], (char)box[5], (char)box[6], (char)box[7]};
        const int head = AV_RB32(box) == 1 ? 16 : 8;
        const uint64_t stated = head == 16 ? AV_RB64(box + 8) : AV_RB32(box);
        size = stated && stated < (uint64_t)(end - at) ? (int64_t)stated : end - at;
        if (size < head) break;
        if (strcmp(type, "stsz") == 0) count += AV_RB32(box + head + 8);
        if (strcmp(type, "trun") == 0) count += AV_RB32(box + head + 4);
        if (av_match_name(type, "moov,trak,mdia,minf,stbl,moof,traf"))
            count += count_mp4_samples(container, at + head, at + size, depth + 1);
    }
    return count;
}

/* FFmpeg gives each sample an entry in its index before it reads any. The densest, IMA ADPCM's, take half a byte. */
static hg_status check_mp4_samples(hg_container *container, hg_error *err) {
    const int64_t bytes = (int64_t)container->file.bytes, count = count_mp4_samples(container, 0, bytes, 0);
    if (count <= 2 * bytes) return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "the file is truncated or damaged: %" PRId64 " bytes cannot hold its %" PRId64 " samples", bytes,
                   count);
}

hg_status hg_container_check_layout(hg_container *container, const char *demuxer, hg_error *err) {
    if (av_match_name("ogg", demuxer)) return check_last_ogg_page(container, err);
    return av_match_name("mov", demuxer) ? check_mp4_samples(container, err) : HG_OK;
}

/* A writer that cannot seek leaves the length as zero, as about the largest that it can be, or as a round guess. */
static bool is_placeholder(uint64_t bytes) {
    const uint64_t gigabyte = 1000000000, gibibyte = 1 << 30, margin = 1 << 12;
    return !bytes || bytes >= 0x7f000000 || bytes % gigabyte == 0 || (bytes <= gibibyte && bytes >= gibibyte - margin);
}

/* Or it states its first block alone, as Python's does. Then the RIFF ends there too, and no tag or file follows. */
static bool sound_goes_on(hg_container *container, const uint8_t *riff, int64_t end) {
    char next[4] = "";
    return (int64_t)AV_RL32(riff + 4) + 8 <= end && hg_container_read(container, end + end % 2, 3, next) == 3 &&
           !av_match_name(next, "TAG,ID3,APE,RIF,LIS");
}

/* Zero if it is not known. */
static uint64_t stated_wav_bytes(hg_container *container, int64_t start, uint64_t in_chunk) {
    uint8_t riff[36] = {0};
    hg_container_read(container, 0, sizeof riff, riff);
    const bool is_wide = memcmp(riff + 12, "ds64", 4) == 0;
    const uint64_t bytes = is_wide ? AV_RL64(riff + 28) : in_chunk;
    if (is_wide ? bytes && bytes <= INT64_MAX
                : !is_placeholder(bytes) && !sound_goes_on(container, riff, start + (int64_t)bytes))
        return bytes;
    av_opt_set_int(container->format->priv_data, "ignore_length", 1, 0);
    return 0;
}

hg_status hg_container_check_sound_bytes(hg_container *container, hg_error *err) {
    enum { W64_HEAD_BYTES = 24, CAF_EDIT_COUNT_BYTES = 4 };
    const char *demuxer = container->format->iformat->name;
    const int64_t start = avio_tell(container->io), held = (int64_t)container->file.bytes - start;
    uint8_t head[W64_HEAD_BYTES], *end = head + sizeof head; /* of the chunk of sound */
    if (start < W64_HEAD_BYTES ||
        hg_container_read(container, start - W64_HEAD_BYTES, sizeof head, head) != sizeof head)
        return HG_OK;
    uint64_t stated = 0;
    if (strcmp(demuxer, "wav") == 0 && memcmp(end - 8, "data", 4) == 0)
        stated = stated_wav_bytes(container, start, AV_RL32(end - 4));
    else if (strcmp(demuxer, "w64") == 0 && memcmp(head, "data", 4) == 0)
        stated = AV_RL64(end - 8) - W64_HEAD_BYTES;
    else if (strcmp(demuxer, "caf") == 0 && memcmp(end - 16, "data", 4) == 0)
        stated = AV_RB64(end - 12) - CAF_EDIT_COUNT_BYTES;
    if (stated <= (uint64_t)held + 1 || stated > INT64_MAX / 2) return HG_OK;
    return hg_fail(err, HG_INVALID, "the file is truncated: it has %" PRId64 " of its %" PRIu64 " bytes of sound", held,
                   stated);
}
