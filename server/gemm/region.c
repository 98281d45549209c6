#include "server/gemm/region.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* The seals are asked for first, since that never waits, whatever kind of file it is. */
hg_status hg_region_inspect(int descriptor, hg_region *out, hg_error *err) {
    const int needed = F_SEAL_SHRINK | F_SEAL_SEAL, seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || (seals & (needed | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != needed)
        return hg_fail(err, HG_INVALID,
                       "shared memory is a memfd with F_SEAL_SHRINK and F_SEAL_SEAL, and no seal on writing");
    /* Touching a huge page that the pool cannot supply raises SIGBUS. */
    struct statfs system;
    if (fstatfs(descriptor, &system) || system.f_type != TMPFS_MAGIC)
        return hg_fail(err, HG_INVALID, "shared memory may not be made with MFD_HUGETLB");
    struct stat file;
    if (fstat(descriptor, &file) || file.st_size == 0) return hg_fail(err, HG_INVALID, "the shared memory is empty");
    *out = (hg_region){.bytes = file.st_size, .file = file.st_ino};
    return HG_OK;
}

hg_status hg_region_map(hg_region *region, int descriptor, hg_error *err) {
    void *data = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        return hg_fail(err, errno == ENOMEM ? HG_NO_MEMORY : HG_INVALID,
                       "cannot map the shared memory to read and write it: %s", strerror(errno));
    region->data = data;
    return HG_OK;
}

void hg_region_empty(const hg_region *region) {
    if (region->data) madvise(region->data, region->bytes, MADV_REMOVE);
}

void hg_region_unmap(hg_region *region) {
    if (region->data) munmap(region->data, region->bytes);
    *region = (hg_region){0};
}
