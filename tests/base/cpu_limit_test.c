/* The CPU limit, over made-up cgroup trees on a machine that claims 64 CPUs. */
#include <sched.h>

#include "base/cpu_limit.h"
#include "tests/scratch.h"

enum { CPUS = 64 };

/* Takes the C library's place. The CPUs lie beyond what one cpu_set_t holds. */
int sched_getaffinity(pid_t pid, size_t cpusetsize, cpu_set_t *set) {
    (void)pid;
    CPU_ZERO_S(cpusetsize, set);
    for (size_t cpu = 0; cpu < CPUS; cpu++) CPU_SET_S(cpu * 32, cpusetsize, set);
    return 0;
}

static void without_a_quota_the_affinity_counts(void **state) {
    assert_int_equal(hg_cpu_limit(*state), CPUS);
    scratch_write(*state, "proc/self/cgroup", "nonsense\n0::/job\n");
    scratch_write(*state, "sys/fs/cgroup/job/cpu.max", "max 100000\n");
    assert_int_equal(hg_cpu_limit(*state), CPUS);
    scratch_write(*state, "sys/fs/cgroup/job/cpu.max", "9900000 100000\n");
    assert_int_equal(hg_cpu_limit(*state), CPUS);
}

static void the_smallest_ancestor_counts_rounded_up(void **state) {
    scratch_write(*state, "proc/self/cgroup", "0::/pods/pod:7/server\n");
    scratch_write(*state, "sys/fs/cgroup/pods/pod:7/server/cpu.max", "800000 100000\n");
    assert_int_equal(hg_cpu_limit(*state), 8);
    scratch_write(*state, "sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
    assert_int_equal(hg_cpu_limit(*state), 3);
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "1000 100000\n");
    assert_int_equal(hg_cpu_limit(*state), 1);
}

static void version_1_is_read_from_the_cpu_controller(void **state) {
    scratch_write(*state, "proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/abc\n");
    scratch_write(*state, "sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
    scratch_write(*state, "sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
    /* In a container, the group's own folder is the top of the mount. */
    scratch_write(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    scratch_write(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(hg_cpu_limit(*state), CPUS);
    scratch_write(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(hg_cpu_limit(*state), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(without_a_quota_the_affinity_counts),
        scratch_test(the_smallest_ancestor_counts_rounded_up),
        scratch_test(version_1_is_read_from_the_cpu_controller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
