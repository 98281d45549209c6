#include "store/shelf.h"
#include "tests/store/book.h"

static hg_shelf *open_shelf(const char *path) {
    hg_shelf *shelf;
    hg_error err;
    expect_ok(hg_shelf_open(path, &shelf, &err), &err);
    return shelf;
}

static void expect_blob(hg_shelf *shelf, hg_shelf_label label, const char *wanted, size_t wanted_bytes) {
    hg_arena arena = {0};
    const void *data;
    size_t bytes;
    hg_error err;
    hg_status status = hg_shelf_get(shelf, label, &arena, &data, &bytes, &err);
    if (wanted) {
        expect_ok(status, &err);
        assert_int_equal(bytes, wanted_bytes);
        assert_memory_equal(data, wanted, bytes + 1);
    } else {
        expect_error(status, HG_NOT_FOUND, &err, label.kind);
    }
    hg_arena_fini(&arena);
}

static void blobs_are_kept_by_kind_key_and_version_beside_a_server(void **state) {
    hg_error err;
    scratch_path path = scratch_join(*state, "new/ledger.db");
    hg_shelf *early = open_shelf(path.text);
    expect_ok(hg_shelf_put(early, (hg_shelf_label){"plan", "a", 1}, "old", 3, &err), &err);
    book server;
    expect_ok(try_open(&server, *state, "new/ledger.db", (hg_ledger_options){.lock_wait_ms = 60000}, &err), &err);
    hg_shelf *late = open_shelf(path.text);
    expect_ok(hg_shelf_put(late, (hg_shelf_label){"plan", "a", 1}, "n\0\xff", 3, &err), &err);
    expect_ok(hg_shelf_put(late, (hg_shelf_label){"plan", "a", 2}, NULL, 0, &err), &err);
    hg_shelf_close(late);
    append_and_wait(&server, answered("m", 0));
    assert_int_equal(server.committed, 1);
    hg_ledger_close(server.ledger);

    expect_blob(early, (hg_shelf_label){"plan", "a", 1}, "n\0\xff", 3);
    expect_blob(early, (hg_shelf_label){"plan", "a", 2}, "", 0);
    expect_blob(early, (hg_shelf_label){"plan", "a", 3}, NULL, 0);
    expect_blob(early, (hg_shelf_label){"plan", "b", 1}, NULL, 0);
    expect_blob(early, (hg_shelf_label){"costs", "a", 1}, NULL, 0);
    hg_shelf_close(early);
    expect_rows(path.text, "SELECT kind FROM events", "start;stop");
}

static void another_programs_file_is_refused(void **state) {
    scratch_path path = scratch_join(*state, "shop.db");
    query(path.text, "CREATE TABLE shelf (x)");
    hg_shelf *shelf;
    hg_error err;
    expect_error(hg_shelf_open(path.text, &shelf, &err), HG_INVALID, &err, "shop.db: it is not a helmgemm ledger");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(blobs_are_kept_by_kind_key_and_version_beside_a_server),
        scratch_test(another_programs_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
