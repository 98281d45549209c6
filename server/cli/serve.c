/* `helmgemm serve` */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/api/gate.h"
#include "server/api/routes.h"
#include "server/cli/commands.h"
#include "server/gemm/socket.h"
#include "server/log.h"

enum { EXIT_BY_SIGNAL = 128 };

/* The one thread that takes signals. While requests are served, SIGINT and SIGTERM start a drain. Before that, or
 * during the drain, they end the process at once: every answered request's row is already committed. SIGHUP asks for a
 * reload, which waits until requests are served. */
typedef struct {
    pthread_t thread;
    sigset_t signals;
    atomic_bool is_serving, wants_reload;
    sem_t has_news;
} signal_watch;

/* Where callers come in. */
typedef struct {
    hg_http_server *http;
    hg_gemm_socket *gemm; /* or NULL */
} doors;

static void *watch_signals(void *context) {
    signal_watch *watch = context;
    for (int number; sigwait(&watch->signals, &number) == 0;) {
        if (number == SIGHUP)
            watch->wants_reload = true;
        else if (!atomic_exchange(&watch->is_serving, false))
            _exit(EXIT_BY_SIGNAL + number);
        sem_post(&watch->has_news);
    }
    return NULL;
}

/* Before any other thread, so that all inherit the mask. With nothing to reload, a server on a terminal ends with it.
 */
static hg_status start_watch(signal_watch *watch, const hg_options *options, hg_error *err) {
    signal(SIGPIPE, SIG_IGN); /* a closed log must not end the server */
    signal(SIGXFSZ, SIG_IGN); /* nor a ledger that reaches the file size limit */
    sem_init(&watch->has_news, 0, 0);
    sigemptyset(&watch->signals);
    sigaddset(&watch->signals, SIGINT);
    sigaddset(&watch->signals, SIGTERM);
    if (options->tenants.config_path || options->http.certificate_path || options->http.access_log_path ||
        !isatty(STDERR_FILENO))
        sigaddset(&watch->signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &watch->signals, NULL);
    if (pthread_create(&watch->thread, NULL, watch_signals, watch) == 0) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY, "no thread can be started");
}

static void allow_all_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void reload(hg_http_server *http, hg_service *service) {
    hg_error err;
    if (hg_http_reload(http, &err) != HG_OK) hg_log(HG_LOG_ERROR, "%s", err.text);
    hg_tenants_reload(hg_service_tenants(service));
}

static hg_status serve_until_stopped(const doors *open, hg_service *service, signal_watch *watch, hg_error *err) {
    hg_http_server *http = open->http;
    watch->is_serving = true;
    if (open->gemm) HG_TRY(hg_gemm_socket_start(open->gemm, service, err));
    HG_TRY(hg_http_start(http, hg_api_routes(), service, err));
    for (size_t i = 0; hg_http_address(http, i); i++) hg_log(HG_LOG_INFO, "listening on %s", hg_http_address(http, i));
    while (watch->is_serving)
        if (sem_wait(&watch->has_news) == 0 && atomic_exchange(&watch->wants_reload, false)) reload(http, service);
    hg_log(HG_LOG_INFO, "stopping, once the requests under way are answered");
    hg_http_leave(http);
    return HG_OK;
}

static hg_status load_and_serve(hg_options *options, const doors *open, signal_watch *watch, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_command_open_devices(options, &devices, err));
    hg_service *service;
    hg_status status = hg_service_create(&options->service, &devices.list, &options->budget, &service, err);
    if (status == HG_OK) {
        for (size_t i = 0; i < devices.list.count; i++) {
            const hg_device *device = devices.list.devices[i];
            hg_log(HG_LOG_INFO, "%s is %s", device->name, device->description);
            hg_log(HG_LOG_INFO, "%s has the energy source '%s': %s", device->name, device->meter->source,
                   device->meter->note);
        }
        hg_log(HG_LOG_INFO, "the ledger is %s", options->service.ledger_path);
        status = serve_until_stopped(open, service, watch, err);
    }
    hg_devices_hurry(&devices);
    hg_gemm_socket_stop(open->gemm, options->http.drain_timeout_ms);
    hg_http_drain(open->http);
    hg_gemm_socket_drain(open->gemm);
    hg_service_destroy(service);
    hg_devices_close(&devices);
    return status;
}

/* Before the flags', since the last that names a model wins. */
static hg_status add_model_budgets(hg_options *options, hg_error *err) {
    hg_model_settings *budgets = &options->service.planning.budgets;
    const hg_model_settings in_file = hg_tenants_model_budgets(options->service.tenants), in_flags = *budgets;
    hg_model_setting *items = hg_arena_array(&options->arena, in_file.count + in_flags.count, sizeof *items, err);
    if (!items) return HG_NO_MEMORY;
    *budgets = (hg_model_settings){items, 0};
    for (size_t i = 0; i < in_file.count; i++) items[budgets->count++] = in_file.items[i];
    for (size_t i = 0; i < in_flags.count; i++) items[budgets->count++] = in_flags.items[i];
    return HG_OK;
}

static hg_status open_doors(hg_options *options, doors *open, hg_error *err) {
    HG_TRY(hg_tenants_create(&options->tenants, &options->service.tenants, err));
    HG_TRY(add_model_budgets(options, err));
    options->http.gate = hg_api_gate();
    HG_TRY(hg_http_create(&options->http, &open->http, err));
    if (options->gemm_socket) HG_TRY(hg_gemm_socket_create(options->gemm_socket, &open->gemm, err));
    if (!hg_http_is_public(open->http) || options->allows_no_keys || hg_tenants_require_keys(options->service.tenants))
        return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "other hosts could reach this server, and it has no keys: give it a --config with one from "
                   "`helmgemm key new`, or --allow-no-keys to let everybody do everything");
}

hg_status hg_command_serve(hg_options *options, hg_error *err) {
    signal_watch watch = {0};
    HG_TRY(start_watch(&watch, options, err));
    allow_all_descriptors();
    doors open = {0};
    hg_status status = open_doors(options, &open, err);
    if (status == HG_OK) status = load_and_serve(options, &open, &watch, err);
    hg_gemm_socket_destroy(open.gemm);
    hg_http_destroy(open.http);
    hg_tenants_destroy(options->service.tenants);
    pthread_cancel(watch.thread);
    pthread_join(watch.thread, NULL);
    return status;
}
