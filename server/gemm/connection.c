/* One client of the GEMM socket: a hello, and then one call at a time. Nothing here ever waits to send. */
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/api/support.h"
#include "server/gemm/socket_parts.h"
#include "server/gemm/task.h"

enum { HELLO_TIMEOUT_MS = 10000, BUSY_RETRY_MS = 1000 };

typedef struct {
    char data[sizeof(hg_gemm_hello)];
    size_t bytes;   /* that it had, even if they did not fit */
    int descriptor; /* or -1 */
    bool has_lost_descriptors;
} message;

static bool send_reply(const hg_gemm_connection *connection, const hg_gemm_reply *reply) {
    return send(connection->descriptor, reply, sizeof *reply, MSG_NOSIGNAL) == sizeof *reply;
}

static bool send_status(const hg_gemm_connection *connection, int status) {
    return hg_gemm_connection_refuse(connection, status, 0, "");
}

bool hg_gemm_connection_refuse(const hg_gemm_connection *connection, int status, int64_t retry_after_s,
                               const char *message_text) {
    hg_gemm_reply reply = {HG_GEMM_REPLY_MAGIC, status, .retry_after_ms = hg_min(retry_after_s * 1000, UINT32_MAX)};
    snprintf(reply.message, sizeof reply.message, "%.*s", (int)sizeof reply.message - 1, message_text);
    return send_reply(connection, &reply);
}

/* True if the socket is ready, and the server is not stopping. */
static bool await(const hg_gemm_connection *connection, short events, int timeout_ms) {
    struct pollfd watched[] = {{connection->owner->stop, POLLIN, 0}, {connection->descriptor, events, 0}};
    return TEMP_FAILURE_RETRY(poll(watched, HG_COUNT(watched), timeout_ms)) > 0 && !watched[0].revents;
}

/* There is room for one descriptor exactly, and the kernel drops any more. */
static bool receive(const hg_gemm_connection *connection, int timeout_ms, message *out) {
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
    struct msghdr header = {.msg_iov = &(struct iovec){out->data, sizeof out->data},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    const ssize_t bytes = await(connection, POLLIN, timeout_ms)
                              ? recvmsg(connection->descriptor, &header, MSG_TRUNC | MSG_CMSG_CLOEXEC)
                              : -1;
    const bool has_ended = !bytes && !header.msg_controllen && await(connection, POLLRDHUP, 0);
    if (bytes < 0 || has_ended) return false;
    out->bytes = bytes;
    out->has_lost_descriptors = header.msg_flags & MSG_CTRUNC;
    out->descriptor = -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == sizeof control)
        memcpy(&out->descriptor, CMSG_DATA(rights), sizeof out->descriptor);
    return true;
}

static bool admit(hg_gemm_connection *connection, hg_access access, hg_caller **caller, hg_refusal *refusal) {
    const hg_approach approach = {access, .key = *connection->hello.key ? connection->hello.key : NULL};
    return hg_tenants_admit(hg_service_tenants(connection->owner->service), &approach, caller, refusal);
}

/* A server with no tenants tells its callers apart by their users. */
static const char *tenant_of(const hg_gemm_connection *connection, const hg_caller *caller) {
    return caller ? hg_caller_name(caller) : connection->user;
}

static bool greet(hg_gemm_connection *connection) {
    message first;
    if (!receive(connection, HELLO_TIMEOUT_MS, &first)) return false;
    if (first.descriptor >= 0) close(first.descriptor);
    hg_gemm_hello *hello = &connection->hello;
    if (first.bytes == sizeof *hello) memcpy(hello, first.data, sizeof *hello);
    if (hello->magic != HG_GEMM_HELLO_MAGIC || !memchr(hello->key, 0, sizeof hello->key)) {
        hg_gemm_connection_refuse(connection, 400, 0,
                                  "expected a hello: 256 bytes, which are \"HGH1\" and a terminated key");
        return false;
    }
    hg_caller *caller;
    hg_refusal refusal = {0};
    bool is_welcome = admit(connection, HG_FOR_TENANTS, &caller, &refusal);
    if (is_welcome && hg_gemm_socket_join_party(connection, tenant_of(connection, caller), &refusal.error) != HG_OK)
        is_welcome = false, refusal.http_status = 429, refusal.retry_after_s = 1;
    hg_caller_release(caller);
    if (is_welcome) return send_status(connection, 200);
    hg_gemm_connection_refuse(connection, refusal.http_status, refusal.retry_after_s, refusal.error.text);
    return false;
}

/* Returns 0, or the HTTP status of a refusal. After a failure there is no region, so no later call can work on the old
 * one by mistake. */
static int replace_region(hg_gemm_connection *connection, const message *call, hg_error *err) {
    hg_region next = {0};
    hg_status status =
        call->has_lost_descriptors
            ? hg_fail(err, HG_INVALID, "a call brought more than one descriptor, or the server has none left")
            : hg_region_inspect(call->descriptor, &next, err);
    if (next.file != connection->region.file) hg_region_empty(&connection->region);
    if (next.file == connection->region.file && next.bytes == connection->region.bytes && status == HG_OK) return 0;
    hg_region_unmap(&connection->region);
    if (status == HG_OK && hg_gemm_socket_claim_bytes(connection, next.bytes, err) != HG_OK) return 413;
    if (status == HG_OK) status = hg_region_map(&next, call->descriptor, err);
    if (status != HG_OK) return hg_api_http_status(status);
    connection->region = next;
    return 0;
}

static void record(hg_gemm_task *task, int refusal) {
    hg_service_record(task->request.service, &task->request, hg_gemm_task_finish(task, refusal));
}

static void on_computed(hg_request *request) { record((hg_gemm_task *)request, 0); }

static void on_recorded(hg_request *request) { eventfd_write(((hg_gemm_connection *)request->context)->wake, 1); }

/* A client that has been stopped must find room for its reply when it goes on. */
static void send_heartbeat(const hg_gemm_connection *connection) {
    int unread_bytes = 0;
    if (ioctl(connection->descriptor, SIOCOUTQ, &unread_bytes) == 0 && !unread_bytes)
        send_status(connection, HG_GEMM_STILL_WORKING);
}

static void await_row(hg_gemm_connection *connection, hg_gemm_task *task) {
    hg_request *request = &task->request;
    struct pollfd watched[] = {{connection->wake, POLLIN, 0}, {connection->descriptor, 0, 0}};
    bool is_cancelled = !request->is_submitted;
    while (poll(watched, request->has_hung_up ? 1 : 2, HG_GEMM_HEARTBEAT_MS) <= 0 || !watched[0].revents) {
        const uint64_t deadline_ns = connection->owner->deadline_ns;
        if (watched[1].revents) request->has_hung_up = true;
        send_heartbeat(connection);
        if (is_cancelled || !(request->has_hung_up || (deadline_ns && hg_now_ns() > deadline_ns))) continue;
        is_cancelled = true;
        if (hg_service_cancel(request->service, request)) record(task, 503);
    }
    eventfd_read(connection->wake, &(eventfd_t){0});
    if (is_cancelled && request->is_submitted) hg_error_set(&request->job.error, "the server is stopping");
}

/* `refusal` and `problem` tell of the region that came with it. */
static bool answer(hg_gemm_connection *connection, hg_caller *caller, const message *call, int refusal,
                   const hg_error *problem) {
    hg_gemm_task task = {0};
    hg_request *request = &task.request;
    hg_error *err = &request->job.error;
    hg_request_init(request, connection->owner->service);
    hg_caller_sign(caller, request);
    if (!caller) request->row.tenant = request->share = connection->user;
    request->row.route = "gemm-socket", request->row.model = HG_GEMM_MODEL;
    request->on_computed = on_computed, request->on_recorded = on_recorded, request->context = connection;
    *err = *problem;
    if (!refusal && call->bytes != sizeof task.call)
        refusal = hg_fail(err, 400, "a GEMM call has %zu bytes, and this has %zu", sizeof task.call, call->bytes);
    const hg_gemm_memory memory = {call->data, call->bytes, connection->region.data, connection->region.bytes, true};
    if (!refusal) refusal = hg_gemm_task_submit(&task, caller, memory);
    if (refusal) record(&task, refusal);
    await_row(connection, &task);
    hg_gemm_task_fill_reply(&task);
    if (task.reply.status == 503) task.reply.retry_after_ms = BUSY_RETRY_MS;
    hg_request_fini(request);
    return send_reply(connection, &task.reply);
}

/* A region stays even if its call is refused, since the client will not send it again. */
static bool take_call(hg_gemm_connection *connection, const message *call) {
    hg_error problem = {""};
    int status = 0;
    if (call->descriptor >= 0 || call->has_lost_descriptors) status = replace_region(connection, call, &problem);
    if (call->descriptor >= 0) close(call->descriptor);
    if (status && hg_gemm_socket_claim_bytes(connection, 0, &problem) != HG_OK) return false;
    hg_caller *caller;
    hg_refusal refusal = {0};
    const bool is_sent =
        admit(connection, HG_FOR_WORK, &caller, &refusal)
            ? answer(connection, caller, call, status, &problem)
            : hg_gemm_connection_refuse(connection, refusal.http_status, refusal.retry_after_s, refusal.error.text);
    hg_caller_release(caller);
    return is_sent;
}

/* Until the client has hung up it may still be reading its last result, so a stop leaves the region as it is. */
void hg_gemm_connection_serve(hg_gemm_connection *connection) {
    if (!greet(connection)) return;
    bool takes_replies = true;
    for (message call; takes_replies && receive(connection, -1, &call);) takes_replies = take_call(connection, &call);
    if (!takes_replies || await(connection, 0, -1)) hg_region_empty(&connection->region);
    hg_region_unmap(&connection->region);
}
