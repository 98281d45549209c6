/* Runs MiniLM on three tokens, and prints what it cost.
 *
 *     helmgemm serve minilm=hf:Xenova/all-MiniLM-L6-v2 &
 *     cc infer.c $(pkg-config --cflags --libs helmgemm) && ./a.out */
#include <helmgemm.h>
#include <stdio.h>

int main(void) {
    const int64_t shape[] = {1, 3}, ids[] = {101, 7592, 102}, mask[] = {1, 1, 1}, types[] = {0, 0, 0};
    helmgemm_client *client = helmgemm_client_create(NULL); /* from HELMGEMM_SERVER and HELMGEMM_KEY */
    helmgemm_call *call = helmgemm_call_create_infer(client, "minilm", NULL);
    helmgemm_call_add_input(call, "input_ids", "INT64", 2, shape, ids, sizeof ids);
    helmgemm_call_add_input(call, "attention_mask", "INT64", 2, shape, mask, sizeof mask);
    helmgemm_call_add_input(call, "token_type_ids", "INT64", 2, shape, types, sizeof types);

    const helmgemm_status status = helmgemm_call_run(call);
    if (status == HELMGEMM_OK) {
        size_t bytes;
        const float *values = helmgemm_call_output_data(call, 0, &bytes);
        printf("%s: %zu values, the first %g\n", helmgemm_call_output_name(call, 0), bytes / sizeof *values, *values);
        printf("request %s took %g J\n", helmgemm_call_request_id(call), helmgemm_call_joules(call));
    } else {
        fprintf(stderr, "%s\n", helmgemm_call_error(call));
    }
    helmgemm_call_destroy(call);
    helmgemm_client_destroy(client);
    return status != HELMGEMM_OK;
}
