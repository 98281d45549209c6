#include "models/weight_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* Each file holds a descriptor, and the chain is searched from end to end. */
enum { MAX_FILES = 4096 };

struct hg_weight_file {
    hg_weight_file *next;
    int descriptor;
    uint64_t bytes, modified_ns;
    char path[];
};

static uint64_t modified_ns(const struct stat *facts) {
    return (uint64_t)facts->st_mtim.tv_sec * 1000000000u + (uint64_t)facts->st_mtim.tv_nsec;
}

/* Files are stamped by a clock that ticks every few milliseconds. A write in the tick of the last one would go unseen,
 * so a file that fresh is not read until the tick is over. */
static void wait_out_tick(uint64_t stamp_ns) {
    const uint64_t longest_tick_ns = 20000000;
    while (stamp_ns - hg_clock_ns(CLOCK_REALTIME_COARSE) < longest_tick_ns) usleep(500);
}

static hg_status open_regular(hg_weight_file *file, hg_error *err) {
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0) {
        hg_status status = errno == ENOENT ? HG_NOT_FOUND : HG_IO;
        return hg_fail(err, status, "cannot open %s: %s", file->path, strerror(errno));
    }
    if (!S_ISREG(facts.st_mode)) return hg_fail(err, HG_INVALID, "%s is not a regular file", file->path);
    file->bytes = facts.st_size;
    file->modified_ns = modified_ns(&facts);
    wait_out_tick(file->modified_ns);
    return HG_OK;
}

hg_status hg_weight_file_open(hg_weight_file **files, const char *path, hg_weight_file **out, hg_error *err) {
    size_t count = 0;
    for (*out = *files; *out; *out = (*out)->next, count++)
        if (strcmp((*out)->path, path) == 0) return HG_OK;
    if (count == MAX_FILES) return hg_fail(err, HG_UNSUPPORTED, "a model may have at most %d files", MAX_FILES);

    size_t path_bytes = strlen(path) + 1;
    hg_weight_file *file = calloc(1, sizeof *file + path_bytes);
    if (!file) return hg_fail(err, HG_NO_MEMORY, "out of memory opening %s", path);
    memcpy(file->path, path, path_bytes);
    hg_status status = open_regular(file, err);
    if (status != HG_OK) {
        hg_weight_files_close(file);
        return status;
    }
    file->next = *files;
    *out = *files = file;
    return HG_OK;
}

void hg_weight_files_close(hg_weight_file *files) {
    while (files) {
        hg_weight_file *next = files->next;
        if (files->descriptor >= 0) close(files->descriptor);
        free(files);
        files = next;
    }
}

const hg_weight_file *hg_weight_file_next(const hg_weight_file *file) { return file->next; }

uint64_t hg_weight_file_bytes(const hg_weight_file *file) { return file->bytes; }

hg_status hg_weight_file_read(const hg_weight_file *file, uint64_t offset, size_t bytes, void *out, hg_error *err) {
    if (offset > file->bytes || bytes > file->bytes - offset)
        return hg_fail(err, HG_IO, "%zu bytes at %" PRIu64 " are past the end of %s", bytes, offset, file->path);
    size_t done = 0;
    while (done < bytes) {
        ssize_t got = pread(file->descriptor, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got == 0) break;
        if (got < 0 && errno != EINTR) return hg_fail(err, HG_IO, "cannot read %s: %s", file->path, strerror(errno));
        done += hg_max(got, 0);
    }
    /* Checked afterwards, so that a write during the read is seen too. */
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return hg_fail(err, HG_IO, "cannot read %s: %s", file->path, strerror(errno));
    if (done < bytes || (uint64_t)facts.st_size != file->bytes || modified_ns(&facts) != file->modified_ns)
        return hg_fail(err, HG_IO, "%s has changed since the model was loaded", file->path);
    return HG_OK;
}
