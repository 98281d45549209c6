#include "base/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static hg_status find(const hg_module *module, char path[PATH_MAX], hg_error *err) {
    const char *chosen = getenv(module->variable);
    if (chosen && *chosen) {
        if (realpath(chosen, path)) return HG_OK;
        return hg_fail(err, HG_NOT_FOUND, "%s names %s: %s", module->variable, chosen, strerror(errno));
    }
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program)) return hg_fail(err, HG_IO, "/proc/self/exe: %s", strerror(errno));
    snprintf(path, PATH_MAX, "%s/%s", dirname(program), module->file);
    if (access(path, F_OK) == 0) return HG_OK;
    return hg_fail(err, HG_NOT_FOUND, "there is no %s, which is packaged apart, and built only where %s found", path,
                   module->needs);
}

hg_status hg_module_load(const hg_module *module, void **entry, hg_error *err) {
    char path[PATH_MAX];
    HG_TRY(find(module, path, err));
    void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!loaded) return hg_fail(err, HG_UNSUPPORTED, "%s", dlerror());
    const char *digest = dlsym(loaded, "hg_source_digest");
    if (!digest || strcmp(digest, hg_source_digest) != 0)
        return hg_fail(
            err, HG_UNSUPPORTED,
            "%s was built from other sources than this program (%.16s, not %s); build or install both together", path,
            digest ? digest : "unknown", hg_source_digest);
    *entry = dlsym(loaded, module->entry);
    return *entry ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "%s", dlerror());
}
