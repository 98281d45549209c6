/* Writes a seeded checkpoint, for tests and benchmarks that are not in C. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/checkpoint_writer.h"

int main(int count, char **words) {
    test_checkpoint checkpoint = {.architecture = count > 2 ? words[2] : NULL,
                                  .config = count > 3 ? words[3] : NULL,
                                  .shard_count = count > 5 ? (int)strtol(words[5], NULL, 10) : 0};
    if (count < 2 || count > 6 ||
        (count > 4 && !(hg_type_parse(words[4], &checkpoint.type) && checkpoint.type <= HG_BF16))) {
        fputs("usage: write_checkpoint FOLDER [CLASS [CONFIG_JSON [FP32|FP16|BF16 [SHARDS]]]]\n", stderr);
        return 2;
    }
    test_checkpoint_write(words[1], &checkpoint);
    return 0;
}
