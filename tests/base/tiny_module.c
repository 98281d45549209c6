#include "base/module.h"

HG_EXPORT const int answer = 42;

#ifdef DIGEST
const char hg_source_digest[] = DIGEST;
#endif
