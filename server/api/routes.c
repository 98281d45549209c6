#include "server/api/routes.h"

#include "base/wire/gemm_call.h"
#include "base/wire/infer_request.h"
#include "server/api/energy.h"
#include "server/api/gemm.h"
#include "server/api/infer.h"
#include "server/api/metadata.h"
#include "server/api/models.h"
#include "server/api/openai/routes.h"
#include "server/api/openapi/openapi.h"
#include "server/api/triton.h"
#include "server/dashboard/dashboard.h"
#include "server/metrics/scrape.h"
#include "server/remote/routes.h"
#include "server/service.h"

#define MODEL "/v2/models/{model}"
#define VERSION MODEL "/versions/{version}"

static void reclaim_memory(void *service) { hg_service_reclaim_memory(service); }

static const hg_http_route routes[] = {
    {"POST", MODEL "/infer", hg_api_infer, hg_api_infer, reclaim_memory, .aligned_at = HG_WIRE_JSON_LENGTH_HEADER,
     .compresses_replies = true, .access = HG_FOR_WORK},
    {"POST", VERSION "/infer", hg_api_infer, hg_api_infer, reclaim_memory, .aligned_at = HG_WIRE_JSON_LENGTH_HEADER,
     .compresses_replies = true, .access = HG_FOR_WORK},
    {"GET", "/v2", .handle = hg_api_server_metadata, .access = HG_FOR_TENANTS},
    {"GET", "/v2/health/live", .handle = hg_api_live, .is_polled = true, .access = HG_FOR_ANYBODY},
    {"GET", "/v2/health/ready", .handle = hg_api_ready, .is_polled = true, .access = HG_FOR_ANYBODY},
    {"GET", "/health", .handle = hg_api_ready, .is_polled = true, .access = HG_FOR_ANYBODY},
    {"POST", "/v2/repository/index", .handle = hg_api_repository_index, .access = HG_FOR_TENANTS},
    {"POST", "/v2/repository/models/{model}/load", .handle = hg_api_repository_load},
    {"POST", "/v2/repository/models/{model}/unload", .handle = hg_api_repository_unload},
    {"GET", "/v2/models/stats", .handle = hg_api_statistics, .access = HG_FOR_OPERATORS},
    {"GET", MODEL "/stats", .handle = hg_api_statistics, .access = HG_FOR_OPERATORS},
    {"GET", VERSION "/stats", .handle = hg_api_statistics, .access = HG_FOR_OPERATORS},
    {"GET", MODEL, .handle = hg_api_model_metadata, .access = HG_FOR_TENANTS},
    {"GET", VERSION, .handle = hg_api_model_metadata, .access = HG_FOR_TENANTS},
    {"GET", MODEL "/ready", .handle = hg_api_model_ready, .access = HG_FOR_TENANTS},
    {"GET", VERSION "/ready", .handle = hg_api_model_ready, .access = HG_FOR_TENANTS},
    {"GET", MODEL "/config", .handle = hg_api_model_config, .access = HG_FOR_TENANTS},
    {"GET", VERSION "/config", .handle = hg_api_model_config, .access = HG_FOR_TENANTS},
    {NULL, "/v2/systemsharedmemory*", .handle = hg_api_absent_extension, .access = HG_FOR_TENANTS},
    {NULL, "/v2/cudasharedmemory*", .handle = hg_api_absent_extension, .access = HG_FOR_TENANTS},
    {NULL, "/v2/trace*", .handle = hg_api_absent_extension, .access = HG_FOR_TENANTS},
    {NULL, "/v2/logging*", .handle = hg_api_absent_extension, .access = HG_FOR_TENANTS},
    {NULL, "/v2/models*", .handle = hg_api_unknown_model_route, .access = HG_FOR_TENANTS},
    {"POST", "/v1/completions", hg_openai_completions, hg_openai_completions, .make_room = reclaim_memory,
     .access = HG_FOR_WORK},
    {"POST", "/v1/chat/completions", hg_openai_chat_completions, hg_openai_chat_completions,
     .make_room = reclaim_memory, .access = HG_FOR_WORK},
    {"POST", "/v1/responses", hg_openai_responses, hg_openai_responses, .make_room = reclaim_memory,
     .access = HG_FOR_WORK},
    {"POST", "/v1/embeddings", hg_openai_embeddings, hg_openai_embeddings, .make_room = reclaim_memory,
     .access = HG_FOR_WORK},
    {"POST", "/v1/rerank", hg_openai_rerank, hg_openai_rerank, .make_room = reclaim_memory, .access = HG_FOR_WORK},
    {"POST", "/v1/audio/transcriptions", hg_openai_transcriptions, hg_openai_transcriptions, reclaim_memory,
     .takes_uploads = true, .access = HG_FOR_WORK},
    {"POST", "/v1/audio/translations", hg_openai_translations, hg_openai_translations, reclaim_memory,
     .takes_uploads = true, .access = HG_FOR_WORK},
    {"GET", "/v1/models", .handle = hg_openai_models, .access = HG_FOR_TENANTS},
    {"GET", "/v1/models/{model}", .handle = hg_openai_model, .access = HG_FOR_TENANTS},
    {"GET", "/v1/models/{owner}/{name}", .handle = hg_openai_model, .access = HG_FOR_TENANTS},
    {NULL, "/v1*", hg_openai_unknown_route, .refuse = hg_openai_unknown_route, .access = HG_FOR_TENANTS},
    {"GET", "/openapi.json", .handle = hg_api_openapi, .access = HG_FOR_TENANTS},
    {"GET", HG_REMOTE_DEVICES_ROUTE, .handle = hg_remote_list_devices, .access = HG_FOR_TENANTS},
    {"POST", HG_REMOTE_LINK_ROUTE, .handle = hg_remote_time_link, .is_polled = true, .access = HG_FOR_TENANTS},
    {"POST", HG_REMOTE_PIECE_ROUTE, hg_remote_take_piece, hg_remote_take_piece, reclaim_memory, .access = HG_FOR_WORK},
    {"POST", HG_REMOTE_LAYER_ROUTE, hg_remote_take_layer, hg_remote_take_layer, reclaim_memory, .access = HG_FOR_WORK},
    {"POST", HG_REMOTE_RUN_ROUTE, hg_remote_run, hg_remote_run, reclaim_memory, .access = HG_FOR_WORK},
    {"GET", "/metrics", .handle = hg_metrics_scrape, .is_polled = true, .access = HG_FOR_OPERATORS},
    {"POST", HG_GEMM_ROUTE, hg_api_gemm, hg_api_gemm, reclaim_memory, .access = HG_FOR_WORK},
    {"GET", "/api/energy", .handle = hg_api_energy, .access = HG_FOR_TENANTS},
    {"GET", "/api/energy/{report}", .handle = hg_api_energy, .access = HG_FOR_TENANTS},
    {"GET", "/api/energy/{report}/{id}", .handle = hg_api_energy, .access = HG_FOR_TENANTS},
    {"GET", "/api/tenants", .handle = hg_api_tenants, .access = HG_FOR_TENANTS},
    {"GET", "/api/models", .handle = hg_api_models, .access = HG_FOR_TENANTS},
    {"GET", "/api/models/{model}/plan", .handle = hg_api_model_plan, .access = HG_FOR_TENANTS},
    {"GET", "/", .handle = hg_dashboard_send_file, .access = HG_FOR_OPERATORS},
    {"GET", "/dashboard/{file}", .handle = hg_dashboard_send_file, .access = HG_FOR_OPERATORS},
    {0},
};

const hg_http_route *hg_api_routes(void) { return routes; }
