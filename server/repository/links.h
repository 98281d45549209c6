/* Whoever may write to a repository must not, by a link, have the server read the machine's other files. */
#pragma once

#include "base/status.h"

/* HG_INVALID if `path`, or anything up to three levels below it, is a link that leads out of the repository. */
HG_MUST_CHECK hg_status hg_repository_check_links(const char *repository, const char *path, hg_error *err);
