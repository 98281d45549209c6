#include "tests/store/faulty_disk.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

/* SQLite has one table of methods for a database, and one for its log. */
typedef struct {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *real;
} patched_methods;

static faulty_disk disk;
static sqlite3_vfs *real_vfs, vfs;
static patched_methods patched[2];

static const sqlite3_io_methods *real_of(sqlite3_file *file) { return ((const patched_methods *)file->pMethods)->real; }

static bool works_in_the_end(_Atomic disk_mood *mood) {
    if (*mood == DISK_HANGS) {
        disk.hung_count++;
        while (*mood == DISK_HANGS) usleep(1000);
        disk.hung_count--;
    }
    return *mood != DISK_FAILS;
}

static int write_file(sqlite3_file *file, const void *data, int bytes, sqlite3_int64 offset) {
    return works_in_the_end(&disk.writes) ? real_of(file)->xWrite(file, data, bytes, offset) : SQLITE_FULL;
}

/* No power is cut here, so a sync need not take its time. */
static int sync_file(sqlite3_file *file, int flags) {
    (void)file, (void)flags;
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    disk.writer_sync_count += strcmp(name, "hg-ledger") == 0;
    return works_in_the_end(&disk.syncs) ? SQLITE_OK : SQLITE_IOERR_FSYNC;
}

static int open_file(sqlite3_vfs *self, const char *name, sqlite3_file *file, int flags, int *out_flags) {
    (void)self;
    int result = real_vfs->xOpen(real_vfs, name, file, flags, out_flags);
    if (result != SQLITE_OK || !(flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL))) return result;
    patched_methods *table = &patched[!(flags & SQLITE_OPEN_WAL)];
    if (!table->real) {
        *table = (patched_methods){*file->pMethods, file->pMethods};
        table->methods.xWrite = write_file;
        table->methods.xSync = sync_file;
    }
    file->pMethods = &table->methods;
    return SQLITE_OK;
}

faulty_disk *faulty_disk_install(void) {
    if (!real_vfs) {
        vfs = *(real_vfs = sqlite3_vfs_find(NULL));
        vfs.zName = "faulty";
        vfs.xOpen = open_file;
        sqlite3_vfs_register(&vfs, true);
    }
    disk.writes = disk.syncs = DISK_WORKS;
    disk.writer_sync_count = 0;
    return &disk;
}
