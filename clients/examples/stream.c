/* Prints the events of a chat as they come.
 *
 *     helmgemm serve chat=hf:HuggingFaceTB/SmolLM2-135M-Instruct &
 *     cc stream.c $(pkg-config --cflags --libs helmgemm) && ./a.out */
#include <helmgemm.h>
#include <stdio.h>

static int print_event(void *stream, const char *json) { return fprintf(stream, "%s\n", json) < 0; }

int main(void) {
    static const char body[] = "{\"model\": \"chat\", \"stream\": true, \"max_tokens\": 16,"
                               " \"messages\": [{\"role\": \"user\", \"content\": \"Name a colour.\"}]}";
    helmgemm_client *client = helmgemm_client_create(NULL);
    helmgemm_call *call = helmgemm_call_create(client, "POST", "/v1/chat/completions");
    helmgemm_call_add_bytes(call, body, sizeof body - 1);
    helmgemm_call_set_listener(call, print_event, stdout);

    const helmgemm_status status = helmgemm_call_run(call);
    if (status == HELMGEMM_OK)
        printf("plan %s took %g J\n", helmgemm_call_plan(call), helmgemm_call_joules(call));
    else
        fprintf(stderr, "%s\n", helmgemm_call_error(call));
    helmgemm_call_destroy(call);
    helmgemm_client_destroy(client);
    return status != HELMGEMM_OK;
}
