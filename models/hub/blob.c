#include "models/hub/blob.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/hub/paths.h"

enum { SHA256_DIGITS = 64, LOCK_POLL_US = 50000 };

typedef struct {
    hg_hub_sink sink;
    const hg_hub_blob *blob;
    hg_hub_client *client;
    hg_hub_observer observer;
    int descriptor; /* of the partial file */
    char partial[PATH_MAX], lock[PATH_MAX];
} download;

static bool has_hash(int descriptor, const hg_hub_blob *blob) {
    bool is_lfs = strlen(blob->hash) == SHA256_DIGITS;
    char chunk[1 << 16];
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    bool works = hasher && EVP_DigestInit(hasher, is_lfs ? EVP_sha256() : EVP_sha1());
    if (works && !is_lfs)
        works = EVP_DigestUpdate(hasher, chunk, snprintf(chunk, sizeof chunk, "blob %" PRIu64, blob->bytes) + 1);
    ssize_t got;
    for (off_t at = 0; works && (got = pread(descriptor, chunk, sizeof chunk, at)) > 0; at += got)
        works = EVP_DigestUpdate(hasher, chunk, got);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_bytes = 0;
    works = works && EVP_DigestFinal(hasher, digest, &digest_bytes);
    EVP_MD_CTX_free(hasher);
    for (unsigned i = 0; i < digest_bytes; i++) snprintf(chunk + 2 * i, 3, "%02x", digest[i]);
    return works && strcmp(chunk, blob->hash) == 0;
}

/* If this fails, the blob is only hashed again next time. */
static void mark_checked(const download *job, const struct stat *facts) {
    utimensat(AT_FDCWD, job->lock, (struct timespec[]){facts->st_mtim, facts->st_mtim}, 0);
}

static bool is_cached(const download *job) {
    int descriptor = open(job->blob->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    struct stat facts, mark;
    bool is_whole = fstat(descriptor, &facts) == 0 && (uint64_t)facts.st_size == job->blob->bytes;
    bool is_checked = is_whole && stat(job->lock, &mark) == 0 && mark.st_mtim.tv_sec == facts.st_mtim.tv_sec &&
                      mark.st_mtim.tv_nsec == facts.st_mtim.tv_nsec;
    if (is_whole && !is_checked && (is_whole = has_hash(descriptor, job->blob))) mark_checked(job, &facts);
    close(descriptor);
    return is_whole;
}

static void report(const download *job, uint64_t done_bytes) {
    if (job->observer.progress)
        job->observer.progress(job->observer.context, job->blob->name, done_bytes, job->blob->bytes);
}

static hg_status write_part(hg_hub_sink *sink, const char *data, size_t bytes, hg_error *err) {
    const download *job = (download *)sink;
    for (size_t done = 0; done < bytes;) {
        ssize_t put = pwrite(job->descriptor, data + done, bytes - done, (off_t)(sink->offset + done));
        if (put < 0) return hg_path_fail(err, "write", job->partial);
        done += put;
    }
    if (sink->offset + bytes < job->blob->bytes) report(job, sink->offset + bytes);
    return HG_OK;
}

static hg_status fill_partial(download *job, hg_error *err) {
    const hg_hub_blob *blob = job->blob;
    job->sink = (hg_hub_sink){.write = write_part, .limit_bytes = blob->bytes, .can_resume = true};
    job->sink.offset = lseek(job->descriptor, 0, SEEK_END);
    /* What an earlier run left may be damaged, so then a wrong hash earns one fresh start. */
    for (int tries = job->sink.offset ? 2 : 1; tries > 0; tries--) {
        if (job->sink.offset < blob->bytes) HG_TRY(hg_hub_get(job->client, blob->url, &job->sink, err));
        if (has_hash(job->descriptor, blob)) return HG_OK;
        if (ftruncate(job->descriptor, 0) != 0) return hg_path_fail(err, "empty", job->partial);
        job->sink.offset = 0;
    }
    unlink(job->partial);
    return hg_fail(err, HG_IO, "the download does not have the hash %s that the hub lists", blob->hash);
}

static hg_status publish(const download *job, hg_error *err) {
    struct stat facts;
    if (fsync(job->descriptor) != 0 || fstat(job->descriptor, &facts) != 0 ||
        rename(job->partial, job->blob->path) != 0)
        return hg_path_fail(err, "save", job->blob->path);
    mark_checked(job, &facts);
    return HG_OK;
}

static hg_status fetch_under_lock(download *job, int lock, hg_error *err) {
    /* While another process downloads, its progress is ours. */
    while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) return hg_path_fail(err, "lock", job->lock);
        struct stat facts;
        if (stat(job->partial, &facts) == 0 && (uint64_t)facts.st_size < job->blob->bytes) report(job, facts.st_size);
        usleep(LOCK_POLL_US);
    }
    if (is_cached(job)) return HG_OK;
    job->descriptor = open(job->partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (job->descriptor < 0) return hg_path_fail(err, "write", job->partial);
    hg_status status = fill_partial(job, err);
    if (status == HG_OK) status = publish(job, err);
    close(job->descriptor);
    return status;
}

hg_status hg_hub_blob_fetch(const hg_hub_blob *blob, hg_hub_client *client, hg_hub_observer observer, hg_error *err) {
    download job = {.blob = blob, .client = client, .observer = observer};
    HG_TRY(hg_path_format(job.partial, err, "%s.partial", blob->path));
    HG_TRY(hg_path_format(job.lock, err, "%s.lock", blob->path));
    if (is_cached(&job)) return HG_OK;
    if (!client) return hg_fail(err, HG_NOT_FOUND, "the cache has no sound copy of it");
    HG_TRY(hg_path_make_parents(blob->path, err));
    int lock = open(job.lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) return hg_path_fail(err, "write", job.lock);
    hg_status status = fetch_under_lock(&job, lock, err);
    close(lock);
    if (status == HG_OK) report(&job, blob->bytes);
    return status;
}
