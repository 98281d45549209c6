/* A part of the program that is loaded at run time, so that the rest starts where its libraries are missing. */
#pragma once

#include "base/compiler.h"
#include "base/status.h"

typedef struct {
    const char *file;     /* beside the program */
    const char *variable; /* of the environment, which may name another file */
    const char *needs;    /* "the CUDA Toolkit is", for "it is built only where ... found" */
    const char *entry;
} hg_module;

/* Of the sources that the program shares with its modules. The build writes it, and each module exports its own. */
HG_EXPORT extern const char hg_source_digest[];

/* Refuses one whose digest is not the program's. It is never unloaded: its libraries may have threads and exit
 * handlers. */
HG_MUST_CHECK hg_status hg_module_load(const hg_module *module, void **entry, hg_error *err);
