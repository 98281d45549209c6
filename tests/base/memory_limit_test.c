/* The memory limit, over made-up cgroup trees. */
#include <sys/sysinfo.h>

#include "base/memory_limit.h"
#include "tests/scratch.h"

static size_t machine_bytes(void) {
    struct sysinfo machine;
    assert_int_equal(sysinfo(&machine), 0);
    return machine.totalram * machine.mem_unit;
}

static void version_2_takes_the_smallest_ancestor(void **state) {
    scratch_write(*state, "proc/self/cgroup", "0::/pods/server\n");
    scratch_write(*state, "sys/fs/cgroup/pods/server/memory.max", "max\n");
    assert_int_equal(hg_memory_limit_bytes(*state), machine_bytes());
    scratch_write(*state, "sys/fs/cgroup/pods/memory.max", "268435456\n");
    assert_int_equal(hg_memory_limit_bytes(*state), 256 << 20);
}

static void version_1_writes_no_limit_as_a_huge_one(void **state) {
    scratch_write(*state, "proc/self/cgroup", "4:cpu:/other\n3:memory:/job\n");
    scratch_write(*state, "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(hg_memory_limit_bytes(*state), machine_bytes());
    scratch_write(*state, "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1048576\n");
    assert_int_equal(hg_memory_limit_bytes(*state), 1 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(version_2_takes_the_smallest_ancestor, scratch_create, scratch_remove),
        cmocka_unit_test_setup_teardown(version_1_writes_no_limit_as_a_huge_one, scratch_create, scratch_remove),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
