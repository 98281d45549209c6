/* Which of the files in a folder or a repository is the model. */
#pragma once

#include "base/status.h"

/* `paths` are relative, and may be of any kind of file. With `wanted`, it must be that one. If there is no choice, or
 * no clear one, the error lists the ONNX files. */
HG_MUST_CHECK hg_status hg_hub_choose(const char *const *paths, size_t count, const char *wanted, size_t *out,
                                      hg_error *err);
