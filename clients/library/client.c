/* A client's settings. */
#include <stdlib.h>

#include "clients/library/parts.h"

enum { DEFAULT_CONNECT_MS = 10000, DEFAULT_REPLY_LIMIT_BYTES = 1 << 30 };

const char *helmgemm_version(void) { return HG_VERSION; }

static void set_text(helmgemm_client *client, char **setting, const char *text) {
    const bool is_given = text && *text;
    free(*setting);
    *setting = is_given ? strdup(text) : NULL;
    client->lacks_memory |= is_given && !*setting;
}

static void read_environment(helmgemm_client *client) {
    const char *server = secure_getenv("HELMGEMM_SERVER");
    set_text(client, &client->server, server && *server ? server : "127.0.0.1:8000");
    helmgemm_client_set_key(client, secure_getenv("HELMGEMM_KEY"));
    helmgemm_client_set_budget(client, secure_getenv("HELMGEMM_BUDGET"));
    helmgemm_client_set_ca_file(client, secure_getenv("HELMGEMM_CA_FILE"));
}

helmgemm_client *helmgemm_client_create(const char *server) {
    helmgemm_client *client = calloc(1, sizeof *client);
    if (!client) return NULL;
    client->connect_ms = DEFAULT_CONNECT_MS;
    client->reply_limit_bytes = DEFAULT_REPLY_LIMIT_BYTES;
    client->curl = curl_easy_init();
    client->connections = curl_multi_init();
    if (server)
        client->server = strdup(server);
    else
        read_environment(client);
    if (client->curl && client->connections && client->server) return client;
    helmgemm_client_destroy(client);
    return NULL;
}

void helmgemm_client_destroy(helmgemm_client *client) {
    if (!client) return;
    curl_easy_cleanup(client->curl);
    curl_multi_cleanup(client->connections);
    free(client->server);
    free(client->key);
    free(client->budget);
    free(client->ca_file);
    free(client);
}

void helmgemm_client_set_key(helmgemm_client *client, const char *key) {
    if (client) set_text(client, &client->key, key);
}

void helmgemm_client_set_budget(helmgemm_client *client, const char *budget) {
    if (client) set_text(client, &client->budget, budget);
}

void helmgemm_client_set_ca_file(helmgemm_client *client, const char *path) {
    if (client) set_text(client, &client->ca_file, path);
}

void helmgemm_client_set_timeouts(helmgemm_client *client, int connect_ms, int silence_ms, int call_ms) {
    if (!client) return;
    client->connect_ms = (int)hg_max(connect_ms, 0);
    client->silence_ms = (int)hg_max(silence_ms, 0);
    client->call_ms = (int)hg_max(call_ms, 0);
}

void helmgemm_client_set_reply_limit(helmgemm_client *client, size_t bytes) {
    if (client) client->reply_limit_bytes = bytes < SIZE_MAX / 4 ? bytes : SIZE_MAX / 4;
}

void helmgemm_client_cancel(helmgemm_client *client) {
    if (!client) return;
    client->is_cancelled = true;
    curl_multi_wakeup(client->connections);
}
