#include "tests/models/hub/mock_hub.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/check.h"

enum { HUB, STORAGE };

static void await_hang_up(int peer) { poll(&(struct pollfd){peer, POLLIN, 0}, 1, -1); }

static void reply_head(int peer, int status, const char *headers, size_t bytes) {
    dprintf(peer, "HTTP/1.1 %d -\r\nConnection: close\r\n%sContent-Length: %zu\r\n\r\n", status, headers, bytes);
}

static void reply_text(int peer, int status, const char *headers, const char *body) {
    reply_head(peer, status, headers, strlen(body));
    dprintf(peer, "%s", body);
}

static void hash_file(const mock_file *file, bool as_git_blob, char hex[65]) {
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    EVP_DigestInit(hasher, as_git_blob ? EVP_sha1() : EVP_sha256());
    if (as_git_blob) EVP_DigestUpdate(hasher, hex, snprintf(hex, 65, "blob %zu", file->bytes) + 1);
    EVP_DigestUpdate(hasher, file->data, file->bytes);
    unsigned char digest[32];
    unsigned bytes;
    EVP_DigestFinal(hasher, digest, &bytes);
    EVP_MD_CTX_free(hasher);
    for (unsigned i = 0; i < bytes; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
}

/* One file to a page. */
static void reply_page(const mock_hub *hub, int peer, size_t page) {
    const mock_file *file = &hub->files[page];
    char hash[65], link[200] = "", body[500];
    hash_file(file, !file->is_lfs, hash);
    if (page + 1 < hub->file_count)
        snprintf(link, sizeof link, "Link: <http://127.0.0.1:%d/page/%zu>; rel=\"next\"\r\n",
                 hub->ports[hub->pages_on_other_origin], page + 1);
    snprintf(body, sizeof body,
             "[{\"type\":\"directory\",\"path\":\"d.onnx\"},{\"type\":\"file\",\"path\":\"%s\",\"size\":%zu,%s"
             "\"oid\":\"%s\"%s}]",
             file->path, file->bytes, file->is_lfs ? "\"oid\":\"0\",\"lfs\":{" : "", hash, file->is_lfs ? "}" : "");
    reply_text(peer, 200, link, body);
}

static void reply_bytes(mock_hub *hub, int peer, const mock_file *file, const char *request) {
    const char *range = hub->ignores_ranges ? NULL : strstr(request, "Range: bytes=");
    size_t start = range ? strtoul(strchr(range, '=') + 1, NULL, 10) : 0, end = file->bytes;
    char headers[100] = "";
    if (range) snprintf(headers, sizeof headers, "Content-Range: bytes %zu-%zu/%zu\r\n", start, end - 1, end);
    reply_head(peer, range ? 206 : 200, headers, end - start + hub->overruns);
    if (hub->cut_after_bytes) end = hg_min(end, start + hub->cut_after_bytes);
    if (hub->unreachable_offset) end = hg_max(start, hg_min(end, hub->unreachable_offset));
    hub->body_bytes += end - start;
    if (hub->corrupts) dprintf(peer, "%c", ~file->data[start++]);
    send(peer, file->data + start, end - start, 0);
    if (hub->overruns) dprintf(peer, "!");
    if (hub->stalls && end < file->bytes) await_hang_up(peer);
}

static const char *after(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool is_encoding_of(const char *target, const char *path) {
    for (; target && *path; path++) target = after(target, *path == ' ' ? "%20" : (char[]){*path, 0});
    return target && *target == ' ';
}

static void reply_as_hub(const mock_hub *hub, int peer, const char *target) {
    char text[200];
    const char *api = after(target, "/api/models/owner/name/"), *revision = after(api, "revision/");
    const char *path = after(after(after(target, "/owner/name/resolve/"), hub->commit), "/");
    size_t file = 0;
    while (file < hub->file_count && !is_encoding_of(path, hub->files[file].path)) file++;
    if (hub->api_status) {
        snprintf(text, sizeof text, "X-Error-Code: %s\r\n", hub->error_code ? hub->error_code : "None");
        reply_text(peer, hub->api_status, text, "<html>");
    } else if (after(revision, "main ") || after(revision, "refs%2Fpr%2F1 ")) {
        snprintf(text, sizeof text, "{\"sha\":\"%s\"}", hub->commit);
        reply_text(peer, 200, "", text);
    } else if (after(after(after(api, "tree/"), hub->commit), "?recursive=true ")) {
        reply_page(hub, peer, 0);
    } else if (file < hub->file_count) {
        snprintf(text, sizeof text, "Location: http://127.0.0.1:%d/bytes/%zu\r\n", hub->ports[STORAGE], file);
        reply_text(peer, 302, text, "Found");
    } else {
        reply_text(peer, 404, revision ? "X-Error-Code: RevisionNotFound\r\n" : "", "{}");
    }
}

static void serve(mock_hub *hub, int origin, int peer) {
    char request[4096] = "";
    for (ssize_t used = 0, got; !strstr(request, "\r\n\r\n"); used += got)
        if ((got = read(peer, request + used, sizeof request - 1 - used)) <= 0) return;
    hub->requests++;
    const char *target = request + strlen("GET "), *authorization = strstr(request, "Authorization: ");
    const char *page = after(target, "/page/"), *file = after(target, "/bytes/");
    hub->tokens_leaked += origin == STORAGE && authorization;
    if (hub->is_silent) {
        await_hang_up(peer);
    } else if (origin == HUB && hub->token &&
               !after(after(after(authorization, "Authorization: Bearer "), hub->token), "\r\n")) {
        reply_text(peer, 401, "", "{}");
    } else if (page) {
        reply_page(hub, peer, strtoul(page, NULL, 10));
    } else if (file) {
        reply_bytes(hub, peer, &hub->files[strtoul(file, NULL, 10)], request);
    } else {
        reply_as_hub(hub, peer, target);
    }
}

static void *run(void *context) {
    mock_hub *hub = context;
    for (;;) {
        struct pollfd waits[] = {{hub->listeners[HUB], POLLIN, 0}, {hub->listeners[STORAGE], POLLIN, 0}};
        poll(waits, 2, -1);
        int origin = waits[HUB].revents ? HUB : STORAGE, peer = accept(hub->listeners[origin], NULL, NULL);
        if (peer < 0) return NULL;
        serve(hub, origin, peer);
        close(peer);
    }
}

void mock_hub_start(mock_hub *hub) {
    signal(SIGPIPE, SIG_IGN);
    for (int origin = HUB; origin <= STORAGE; origin++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t length = sizeof address;
        int listener = hub->listeners[origin] = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(bind(listener, (struct sockaddr *)&address, length), 0);
        assert_int_equal(listen(listener, 16), 0);
        assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &length), 0);
        hub->ports[origin] = ntohs(address.sin_port);
    }
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", hub->ports[HUB]);
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("no_proxy", "*", 1);
    assert_int_equal(pthread_create(&hub->thread, NULL, run, hub), 0);
}

void mock_hub_stop(mock_hub *hub) {
    shutdown(hub->listeners[HUB], SHUT_RDWR);
    pthread_join(hub->thread, NULL);
    close(hub->listeners[HUB]);
    close(hub->listeners[STORAGE]);
    for (size_t i = 0; i < hub->file_count; i++) free(hub->files[i].data);
}
