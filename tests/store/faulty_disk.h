/* SQLite's own file system, with writes and syncs that a test can make fail or hang. */
#pragma once

#include <stdatomic.h>

typedef enum { DISK_WORKS, DISK_FAILS, DISK_HANGS } disk_mood;

typedef struct {
    _Atomic disk_mood writes, syncs;
    atomic_int hung_count;        /* calls that are hanging now */
    atomic_int writer_sync_count; /* by the thread that commits */
} faulty_disk;

/* Makes it the default for connections that are opened afterwards, in working order. */
faulty_disk *faulty_disk_install(void);
