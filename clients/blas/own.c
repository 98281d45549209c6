#include "clients/blas/own.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

typedef struct {
    size_t skipped;
    unsigned long long loads;
    char path[PATH_MAX];
} loaded_object;

/* A child that is forked during a walk would find the loader's list locked for good. */
static pthread_mutex_t walk_lock = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&walk_lock); }
static void unlock(void) { pthread_mutex_unlock(&walk_lock); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, unlock); }

static int visit(struct dl_phdr_info *info, size_t bytes, void *context) {
    (void)bytes;
    loaded_object *object = context;
    if (object->skipped--) return false;
    object->loads = info->dlpi_adds;
    *(char *)mempcpy(object->path, info->dlpi_name, strnlen(info->dlpi_name, sizeof object->path - 1)) = '\0';
    return true;
}

/* One at a time, because dlopen from within the walk would take the loader's locks in the wrong order. */
static bool find_object(size_t index, loaded_object *out) {
    out->skipped = index;
    lock();
    const bool is_found = dl_iterate_phdr(visit, out);
    unlock();
    return is_found;
}

/* Not from this library, nor from another copy of it, which would hand the call back. */
static void *find_symbol(void *scope, const char *name) {
    void *address = dlsym(scope, name), *mark = dlsym(scope, "helmgemm_blas_set_budget");
    Dl_info found, marked;
    const bool is_ours =
        address && mark && dladdr(address, &found) && dladdr(mark, &marked) && found.dli_fbase == marked.dli_fbase;
    return is_ours ? NULL : address;
}

/* Object 0 is the program, whose scope starts with us. */
static void *search_objects(const char *name) {
    loaded_object object;
    for (size_t index = 1; find_object(index, &object); index++) {
        void *library = dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD);
        void *address = library ? find_symbol(library, name) : NULL;
        if (address) return address;
        if (library) dlclose(library);
    }
    return NULL;
}

void *hg_blas_own_find(hg_blas_own *routine) {
    void *address = routine->address;
    loaded_object program;
    if (address || !find_object(0, &program) || program.loads == routine->searched_loads) return address;
    /* RTLD_NEXT does not see a library that was opened with RTLD_LOCAL, as Python opens its modules. */
    address = find_symbol(RTLD_NEXT, routine->name);
    if (!address) address = search_objects(routine->name);
    dlerror(); /* our misses are not the program's */
    if (address)
        routine->address = address;
    else
        routine->searched_loads = program.loads;
    return address;
}
