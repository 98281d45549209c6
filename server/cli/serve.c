/* `helmgemm serve` */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/api/routes.h"
#include "server/cli/commands.h"
#include "server/log.h"

enum { EXIT_BY_SIGNAL = 128 };

/* The one thread that takes SIGINT and SIGTERM. While requests are served they start a drain. Before that, or during
 * the drain, they end the process at once: every answered request's row is already committed. */
typedef struct {
    pthread_t thread;
    sigset_t signals;
    atomic_bool is_serving;
    sem_t stop;
} signal_watch;

static void *watch_signals(void *context) {
    signal_watch *watch = context;
    for (int number; sigwait(&watch->signals, &number) == 0;) {
        if (!atomic_exchange(&watch->is_serving, false)) _exit(EXIT_BY_SIGNAL + number);
        sem_post(&watch->stop);
    }
    return NULL;
}

/* Before any other thread, so that all inherit the mask. */
static hg_status start_watch(signal_watch *watch, hg_error *err) {
    signal(SIGPIPE, SIG_IGN); /* a closed log must not end the server */
    signal(SIGXFSZ, SIG_IGN); /* nor a ledger that reaches the file size limit */
    sem_init(&watch->stop, 0, 0);
    sigemptyset(&watch->signals);
    sigaddset(&watch->signals, SIGINT);
    sigaddset(&watch->signals, SIGTERM);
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

static hg_status serve_until_stopped(hg_http_server *http, hg_service *service, signal_watch *watch, hg_error *err) {
    watch->is_serving = true;
    HG_TRY(hg_http_start(http, hg_api_routes(), service, err));
    for (size_t i = 0; hg_http_address(http, i); i++) hg_log(HG_LOG_INFO, "listening on %s", hg_http_address(http, i));
    while (sem_wait(&watch->stop) != 0) continue;
    hg_log(HG_LOG_INFO, "stopping, once the requests under way are answered");
    hg_http_leave(http);
    return HG_OK;
}

static hg_status load_and_serve(hg_options *options, hg_http_server *http, signal_watch *watch, hg_error *err) {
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
        status = serve_until_stopped(http, service, watch, err);
    }
    hg_devices_hurry(&devices);
    hg_http_drain(http);
    hg_service_destroy(service);
    hg_devices_close(&devices);
    return status;
}

hg_status hg_command_serve(hg_options *options, hg_error *err) {
    signal_watch watch = {0};
    HG_TRY(start_watch(&watch, err));
    allow_all_descriptors();
    hg_http_server *http = NULL;
    hg_status status = hg_http_create(&options->http, &http, err);
    if (status == HG_OK) status = load_and_serve(options, http, &watch, err);
    hg_http_destroy(http);
    pthread_cancel(watch.thread);
    pthread_join(watch.thread, NULL);
    return status;
}
