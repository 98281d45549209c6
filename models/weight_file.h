/* A file that weights stay in until they are packed. It is read, never mapped, so no change to it can crash us. */
#pragma once

#include "base/status.h"

typedef struct hg_weight_file hg_weight_file;

/* Opens a regular file and notes its size and modification time. The file joins the chain `*files`, which owns it;
 * one that is already there is given again. */
HG_MUST_CHECK hg_status hg_weight_file_open(hg_weight_file **files, const char *path, hg_weight_file **out,
                                            hg_error *err);
void hg_weight_files_close(hg_weight_file *files);
/* The next of its chain, or NULL. */
const hg_weight_file *hg_weight_file_next(const hg_weight_file *file);
uint64_t hg_weight_file_bytes(const hg_weight_file *file);

/* Fails with HG_IO, naming the file, if it has changed since it was opened. Safe from any thread. */
HG_MUST_CHECK hg_status hg_weight_file_read(const hg_weight_file *file, uint64_t offset, size_t bytes, void *out,
                                            hg_error *err);
