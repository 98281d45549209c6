/* Uploads, and the forms that they come in. */
#include <stdio.h>
#include <unistd.h>

#include "server/http/multipart.h"
#include "tests/server/http/site.h"

#define UPLOAD "POST /upload HTTP/1.1\r\n"
#define FORM "multipart/form-data; boundary=b"
#define NAMED(name) "\r\nContent-Disposition: form-data; name=\"" name "\"\r\n\r\n"

enum { PIECE_BYTES = 100000 };

static void expect_upload(test_site *site, size_t piece_count, bool is_chunked, const char *place) {
    static uint8_t piece[PIECE_BYTES];
    int socket = test_site_connect(site);
    if (is_chunked)
        test_send(socket, UPLOAD "Transfer-Encoding: chunked\r\n\r\n");
    else
        test_send(socket, UPLOAD "Content-Length: %zu\r\n\r\n", piece_count * sizeof piece);
    size_t sum = 0;
    for (size_t done = 0; done < piece_count * sizeof piece; done += sizeof piece) {
        for (size_t i = 0; i < sizeof piece; i++) sum += (done + i) * (piece[i] = (done + i) % 251);
        if (is_chunked) test_send(socket, "%zx\r\n", sizeof piece);
        test_send_bytes(socket, piece, sizeof piece);
        if (is_chunked) test_send(socket, "\r\n");
    }
    if (is_chunked) test_send(socket, "0\r\n\r\n");
    char expected[64];
    snprintf(expected, sizeof expected, "%s %zu", place, sum);
    assert_string_equal(test_receive(&site->arena, socket).body, expected);
    close(socket);
}

static void a_large_upload_lies_outside_the_memory_budget(void **state) {
    test_site *site = *state;
    site->budget.limit_bytes = site->options.max_body_bytes = 2 << 20;
    site->options.max_upload_bytes = (size_t)30 * PIECE_BYTES;
    for (int round = 0; round < 6; round++) { /* more than the disk's share, were it not given back */
        expect_upload(site, 2, round % 2, "memory");
        expect_upload(site, 30, round % 2, "file");
    }
    int socket = test_site_connect(site);
    expect_reply(test_site_ask(site, socket, UPLOAD "Content-Length: 3000001\r\n\r\n"), 413, "limit of 3000000 bytes");
    close(socket);
}

static void an_upload_with_no_place_is_refused(void **state) {
    test_site *site = *state;
    setenv("TMPDIR", "/dev/null", 1);
    int socket = test_site_connect(site);
    expect_reply(test_site_ask(site, socket, UPLOAD "Content-Length: 3000000\r\n\r\n"), 503,
                 "/dev/null/helmgemm-upload");
    close(socket);
}

static hg_status read_form(const char *content_type, const char *body, hg_form *form, hg_error *err) {
    return hg_form_read(content_type, (hg_byte_source){.data = body, .bytes = strlen(body)}, form, err);
}

static void expect_form(const char *content_type, const char *body, const char *expected) {
    hg_error err;
    hg_form form;
    expect_ok(read_form(content_type, body, &form, &err), &err);
    char text[256] = "";
    for (size_t i = 0; i < form.count; i++)
        snprintf(strchr(text, 0), sizeof text - strlen(text), "%s=%.*s;", form.parts[i].name,
                 (int)form.parts[i].value.bytes, body + form.parts[i].value.start);
    assert_string_equal(text, expected);
}

static void forms_are_read_as_clients_write_them(void **state) {
    (void)state;
    expect_form(FORM, "--b" NAMED("a") "1\r\n--b" NAMED("c[]") "\r\n2--b\r\n\r\n--b" NAMED("e") "\r\n--b--\r\n",
                "a=1;c[]=\r\n2--b\r\n;e=;");
    expect_form("Multipart/Form-Data;charset=utf-8; Boundary=\"x; y\"",
                "preamble\r\n--x; y \t" NAMED("a") "1\r\n--x; y--epilogue", "a=1;");
    expect_form(
        FORM,
        "--b\r\nContent-Type: text/plain\r\ncontent-disposition:form-data; filename=\"\\\"x; name=no\"; name=a; z\r\n"
        "Content-Transfer-Encoding: binary\r\n\r\n1\r\n--b--",
        "a=1;");
    expect_form(FORM, "--b\r\nContent-Disposition: form-data; filename=\"C:\\\"; name=\"a\"\r\n\r\n--b--", "a=;");
    expect_form(FORM, "--b--", "");
}

static void a_boundary_is_found_across_any_read(void **state) {
    (void)state;
    for (int bytes = 65536 - 70; bytes < 65536; bytes++) {
        char *body;
        assert_true(asprintf(&body, "--b" NAMED("a") "%*d\r\n--b--", bytes, 0) > 0);
        hg_error err;
        hg_form form;
        expect_ok(read_form(FORM, body, &form, &err), &err);
        assert_int_equal(form.parts[0].value.bytes, bytes);
        free(body);
    }
}

static void a_broken_form_is_explained(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, "", "expected multipart/form-data"},
        {"application/json", "{}", "is \"application/json\""},
        {"multipart/form-data", "--b--", "names no boundary"},
        {"multipart/form-data; boundary=\"b", "--b--", "names no boundary"},
        {FORM, "", "does not hold the boundary"},
        {FORM, "--c" NAMED("a") "1\r\n--c--", "does not hold the boundary"},
        {FORM, "--b" NAMED("a") "1", "cut short"},
        {FORM, "--b" NAMED("a") "1\r\n--b", "cut short"},
        {FORM, "--b\nContent-Disposition: form-data; name=a\n\n1\n--b--", "do not end with CRLF"},
        {FORM, "--bb" NAMED("a") "1\r\n--b--", "no CRLF follows"},
        {FORM, "--b" NAMED("a") "1\r\n--b\r\n\r\n2\r\n--b--", "part 2 of the form: it has no Content-Disposition"},
        {FORM, "--b\r\nContent-Disposition: form-data; name=a\r\n1\r\n--b--", "headers do not end"},
        {FORM, "--b\r\nContent-Transfer-Encoding: base64" NAMED("a") "1\r\n--b--", "\"base64\": expected binary"},
    };
    hg_error err;
    hg_form form;
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        expect_error(read_form(cases[i][0], cases[i][1], &form, &err), HG_INVALID, &err, cases[i][2]);
    char many[64 * (HG_FORM_MAX_PARTS + 2)], *end = many;
    for (int i = 0; i <= HG_FORM_MAX_PARTS; i++) end = stpcpy(end, "--b" NAMED("a") "\r\n");
    stpcpy(end, "--b--");
    expect_error(read_form(FORM, many, &form, &err), HG_INVALID, &err, "more than 64 parts");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(a_large_upload_lies_outside_the_memory_budget),
        SITE_TEST(an_upload_with_no_place_is_refused),
        cmocka_unit_test(forms_are_read_as_clients_write_them),
        cmocka_unit_test(a_boundary_is_found_across_any_read),
        cmocka_unit_test(a_broken_form_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
