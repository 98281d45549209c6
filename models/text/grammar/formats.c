/* String formats as patterns. Each takes only texts that its standard allows, though not always all of them. */
#include "models/text/grammar/regex.h"

#define MONTH_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE "(([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])-" MONTH_DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define SPAN(unit) "\\d{1,6}" unit
#define SPANS(large, middle, small)                                                                                    \
    "(" SPAN(large) "(" SPAN(middle) "(" SPAN(small) ")?)?|" SPAN(middle) "(" SPAN(small) ")?|" SPAN(small) ")"
#define HOURS "T" SPANS("H", "M", "S")
#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," more "})?"
#define GAP(before, after) "|(" GROUP ":){" before "}:" GROUPS(after)
#define LABEL "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
#define SHORT_LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,19}"
#define ATOM "[\\w%+'-]+"
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=:@" more "-]|%" HEX HEX ")"
#define URI_END "(/" URI_CHARACTER("/") "*)?(\\?" URI_CHARACTER("/?") "*)?(#" URI_CHARACTER("/?") "*)?"
#define URI                                                                                                            \
    "(https?|ftp|wss?)://" LABEL "(\\." LABEL ")*(:\\d{1,4})?" URI_END "|(urn|mailto|tel):" URI_CHARACTER("") "+"
#define BASE64 "[A-Za-z0-9+/]"

const char *hg_format_pattern(const char *format) {
    static const struct {
        const char *name, *pattern;
    } formats[] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^P(" SPANS("Y", "M", "D") "(" HOURS ")?|" HOURS "|" SPAN("W") ")$"},
        {"email", "^" ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,}$"},
        {"hostname", "^(" SHORT_LABEL "\\.){0,5}" SHORT_LABEL "$"},
        {"ipv4", "^(" OCTET "\\.){3}" OCTET "$"},
        {"ipv6", "^((" GROUP ":){7}" GROUP "|(" GROUP ":){7}:|::" GROUPS("6") GAP("1", "5") GAP("2", "4") GAP("3", "3")
                     GAP("4", "2") GAP("5", "1") GAP("6", "0") ")$"},
        {"uuid", UUID(HEX, HEX)},
        {"uuid4", UUID("4", "[89abAB]")},
        {"uri", "^(" URI ")$"},
        {"uri-reference", "^(" URI "|(?:[\\w.~-]+" URI_END ")|/([\\w.~-]+" URI_END ")?)$"},
        {"byte", "^(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?$"},
        {"binary", ""},
        {"password", ""},
        {"path", ""},
    };
    for (size_t i = 0; i < HG_COUNT(formats); i++)
        if (strcmp(formats[i].name, format) == 0) return formats[i].pattern;
    return NULL;
}
