#include "base/thread.h"

#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/check.h"

static struct sched_attr own_settings(void) {
    struct sched_attr settings;
    assert_int_equal(syscall(SYS_sched_getattr, 0, &settings, sizeof settings, 0), 0);
    return settings;
}

/* A kernel that ignores the wish reports no slice. */
static void slices_get_shorter_and_niceness_stays(void **state) {
    (void)state;
    const int niceness = nice(1);
    const struct sched_attr before = own_settings();
    hg_thread_ask_short_slices();
    assert_int_equal(own_settings().sched_nice, niceness);
    assert_int_equal(own_settings().sched_runtime, before.sched_runtime ? 100000 : 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(slices_get_shorter_and_niceness_stays)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
