/* The served description against the table of routes, both ways. tests/interop holds real replies against it. */
#include <ctype.h>

#include "server/api/routes.h"
#include "server/http/exchange.h"
#include "server/tenants/tenants.h"
#include "tests/server/end_to_end/program.h"

static const char *role_of(const json_t *operation) {
    const json_t *security = json_object_get(operation, "security");
    assert_true(json_is_array(security));
    const json_t *roles = json_object_get(json_array_get(security, 0), "key");
    return roles ? json_string_value(json_array_get(roles, 0)) : "anybody";
}

static void the_description_has_every_route_and_no_other(void **state) {
    static const char *const roles[] = {[HG_FOR_ADMINS] = "admin",
                                        [HG_FOR_OPERATORS] = "operator",
                                        [HG_FOR_TENANTS] = "tenant",
                                        [HG_FOR_WORK] = "tenant",
                                        [HG_FOR_ANYBODY] = "anybody"};
    test_program_add_model(*state, "net", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    test_program_start(*state, (const char *[]){"net.onnx", NULL});
    json_t *document = json_loads(test_program_ask(*state, "GET /openapi.json", "", "").body, 0, NULL), *item;
    json_t *paths = json_object_get(document, "paths");
    assert_string_equal(json_string_value(json_object_get(json_object_get(document, "info"), "version")), HG_VERSION);
    /* Those with no method only explain a mistake. */
    for (const hg_http_route *route = hg_api_routes(); route->pattern; route++) {
        if (!route->method) continue;
        char method[16] = "";
        for (size_t i = 0; route->method[i]; i++) method[i] = (char)tolower(route->method[i]);
        item = json_object_get(paths, route->pattern);
        if (!json_object_get(item, method)) fail_msg("server/api/openapi/ lacks %s %s", route->method, route->pattern);
        if (strcmp(role_of(json_object_get(item, method)), roles[route->access]) != 0)
            fail_msg("the role of %s %s is %s", route->method, route->pattern, roles[route->access]);
        json_object_del(item, method);
    }
    const char *path;
    json_object_foreach(paths, path, item) {
        json_object_del(item, "parameters");
        if (json_object_size(item))
            fail_msg("there is no route %s %s", json_object_iter_key(json_object_iter(item)), path);
    }
    json_decref(document);
}

int main(void) {
    const struct CMUnitTest tests[] = {PROGRAM_TEST(the_description_has_every_route_and_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
