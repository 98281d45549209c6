#include "server/registry/stamp.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mix.h"

enum {
    MAX_DEPTH = 3,
    TICK_US = 20000, /* a file's times are no finer, so one that is this new may change again unseen */
};

uint64_t hg_stamp_text(uint64_t stamp, const char *text) {
    for (; text && *text; text++) stamp = hg_mix_bits(stamp + (unsigned char)*text);
    return stamp;
}

static uint64_t stamp_file(const char *name, const struct stat *about) {
    const int64_t changed_us = about->st_ctim.tv_sec * 1000000 + about->st_ctim.tv_nsec / 1000;
    const uint64_t facts[] = {
        about->st_ino,          about->st_size, about->st_mtim.tv_sec,
        about->st_mtim.tv_nsec, changed_us,     llabs(hg_wall_us() - changed_us) < TICK_US ? hg_now_ns() : 0};
    uint64_t stamp = hg_stamp_text(0, name);
    for (size_t i = 0; i < HG_COUNT(facts); i++) stamp = hg_mix_bits(stamp + facts[i]);
    return stamp;
}

/* A sum, since a listing has no order. Links are followed, as the readers follow them. */
static uint64_t stamp_folder(int parent, const char *path, int depth) {
    const int descriptor = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing && descriptor >= 0) close(descriptor);
    if (!listing) return 0;
    uint64_t sum = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat about;
        if (entry->d_name[0] == '.' || fstatat(descriptor, entry->d_name, &about, 0) != 0) continue;
        if (!S_ISDIR(about.st_mode))
            sum += stamp_file(entry->d_name, &about);
        else if (depth)
            sum += hg_stamp_text(stamp_folder(descriptor, entry->d_name, depth - 1), entry->d_name);
    }
    closedir(listing);
    return sum;
}

uint64_t hg_source_stamp(const hg_source *source) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", source->location);
    struct stat about;
    const bool is_folder = stat(path, &about) == 0 && S_ISDIR(about.st_mode);
    /* Below the folder of a lone file are other models. */
    const uint64_t own =
        stamp_folder(AT_FDCWD, is_folder ? path : dirname(path), is_folder || source->version ? MAX_DEPTH : 0);
    uint64_t stamp = hg_mix_bits(own) + stamp_folder(AT_FDCWD, source->config->folder, 0);
    for (const hg_config_port *each = source->config->outputs; each; each = each->next) {
        if (!each->label_filename) continue;
        snprintf(path, sizeof path, "%s/%s", source->config->folder, each->label_filename);
        if (stat(path, &about) == 0) stamp += stamp_file(path, &about);
    }
    return hg_stamp_text(hg_stamp_text(stamp, source->location), source->refusal) | 1;
}
