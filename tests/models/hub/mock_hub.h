/* A hub on loopback with one repository, owner/name. Like the real one, it lists files in pages, and redirects to
 * another origin for their bytes. Change its fields only while no request is under way. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *path;
    char *data;
    size_t bytes;
    bool is_lfs;
} mock_file;

typedef struct {
    char commit[41];
    size_t file_count;
    mock_file files[16];

    bool is_silent;         /* it accepts connections and never answers */
    const char *token;      /* that the hub demands */
    int api_status;         /* to fail with */
    const char *error_code; /* sent with api_status */
    bool pages_on_other_origin;
    size_t cut_after_bytes;    /* of each body */
    size_t unreachable_offset; /* no byte from here on is sent */
    bool stalls;               /* where it would cut a body */
    bool ignores_ranges, corrupts, overruns;

    atomic_int requests, tokens_leaked;
    atomic_size_t body_bytes;

    int listeners[2], ports[2];
    pthread_t thread;
} mock_hub;

/* Also points HF_ENDPOINT at it. */
void mock_hub_start(mock_hub *hub);
/* Frees the files' data. */
void mock_hub_stop(mock_hub *hub);
