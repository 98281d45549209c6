#include "server/api/openapi/openapi.h"

#include "base/embed.h"

HG_EMBED(hg_openapi_document, DOCUMENT);

void hg_api_openapi(hg_http_exchange *exchange) {
    hg_http_send_json(exchange, 200, hg_openapi_document, hg_openapi_document_end - hg_openapi_document);
}
