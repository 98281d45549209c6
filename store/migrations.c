/* The ledger's tables and views. docs/ledger.md describes those that are public. */
#include "store/schema.h"

/* clang-format off */

/* These are part of version 3. */
#define REQUEST_SUMS \
    "sum(requests) AS requests, sum(failed) AS failed, sum(ran) AS ran,\n" \
    "  sum(tokens_in) AS tokens_in, sum(tokens_out) AS tokens_out, sum(tokens_cached) AS tokens_cached,\n" \
    "  sum(audio_us) AS audio_us, sum(queue_us) AS queue_us, sum(compute_us) AS compute_us,\n" \
    "  sum(energy_uj) AS energy_uj, sum(decode_uj) AS decode_uj, sum(modelled_uj) AS modelled_uj,\n" \
    "  sum(simulated_uj) AS simulated_uj, sum(text_uj) AS text_uj, sum(audio_uj) AS audio_uj\n"
/* NAME_shares has the figures of each request in NAME_rows, whole and on each meter. NAME_terms has the same as terms
 * of `request_sums`, where the names that were not found share one row, for callers choose them. */
#define SHARES_AND_TERMS(name) \
    "CREATE VIEW " name "_shares AS\n" \
    "SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,\n" \
    "  tokens_cached, audio_us, queue_us, compute_us, 0 AS meter, energy_source AS source, NULL AS busy_ns,\n" \
    "  energy_uj, decode_uj, coalesce(modelled_uj, energy_uj * (instr(energy_source, 'model') > 0)) AS modelled_uj,\n" \
    "  simulated_uj\n" \
    "FROM " name "_rows\n" \
    "UNION ALL\n" \
    "SELECT r.id, started_us, r.run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,\n" \
    "  tokens_cached, audio_us, queue_us, compute_us, meter, source, value ->> 1, value ->> 2,\n" \
    "  CAST(1.0 * decode_uj * (value ->> 2) / energy_uj + 0.5 AS INTEGER), value ->> 3,\n" \
    "  (value ->> 2) * (source = 'simulated')\n" \
    "FROM " name "_rows r CROSS JOIN json_each(shares) CROSS JOIN meter_rows ON meter = value ->> 0\n" \
    "UNION ALL\n" \
    "SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,\n" \
    "  tokens_cached, audio_us, queue_us, compute_us, -1, energy_source, NULL, energy_uj, decode_uj,\n" \
    "  energy_uj * (instr(energy_source, 'model') > 0), 0\n" \
    "FROM " name "_rows WHERE run = 0 AND (batch_size > 0 OR energy_uj > 0);\n" \
    "CREATE VIEW " name "_terms AS SELECT\n" \
    "  id, started_us, settled, run, meter, tenant, iif(status = 404, '', coalesce(model, '')) AS model, plan,\n" \
    "  source, 1 AS requests, status != 200 AS failed, batch_size > 0 AS ran, coalesce(tokens_in, 0) AS tokens_in,\n" \
    "  coalesce(tokens_out, 0) AS tokens_out, coalesce(tokens_cached, 0) AS tokens_cached,\n" \
    "  coalesce(audio_us, 0) AS audio_us, queue_us, compute_us, energy_uj, coalesce(decode_uj, 0) AS decode_uj,\n" \
    "  modelled_uj, simulated_uj, energy_uj * (tokens_in NOT NULL) AS text_uj,\n" \
    "  energy_uj * (audio_us NOT NULL) AS audio_uj, settled = 0 AND run > 0 AS provisional\n" \
    "FROM " name "_shares;\n"
#define REQUEST_COLUMNS \
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n" \
    "  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,\n" \
    "  energy_uj, energy_source, settled > 0 AS settled, batch_size, caller_id, started_us,\n" \
    "  tokens_cached, energy_uj - decode_uj AS prefill_uj, decode_uj, audio_us / 1e6 AS audio_seconds,\n" \
    "  coalesce(modelled_uj, energy_uj * (instr(energy_source, 'model') > 0)) AS modelled_uj, simulated_uj,\n" \
    "  CASE settled WHEN 0 THEN iif(run > 0, 'provisional', 'estimated') WHEN 1 THEN 'settled'\n" \
    "    WHEN 2 THEN 'recovered' ELSE 'unanswered' END AS state, run,\n" \
    "  iif(run > 0, reply_uj, energy_uj) AS reply_uj"
#define DEVICE_COLUMNS \
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n" \
    "  started_us, tenant, model, plan, device, name AS meter, s.source, busy_ns, energy_uj, modelled_uj,\n" \
    "  simulated_uj, settled > 0 AS settled"
#define STARTS "datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s"
#define MARKS(energy) \
    "  sum(CASE source WHEN 'model' THEN " energy " WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,\n" \
    "  sum(" energy " * (source = 'simulated')) AS simulated_uj\n"
#define BY_SPAN(name, seconds) \
    "CREATE VIEW requests_by_" name " AS SELECT " STARTS ",\n" \
    "  tenant, model, plan, source, " REQUEST_SUMS \
    "FROM request_totals WHERE span_s = " seconds " AND meter = 0 AND requests > 0\n" \
    "GROUP BY start_s, tenant, model, plan, source;\n" \
    "CREATE VIEW balance_by_" name " AS SELECT " STARTS ",\n" \
    "  host_name AS host, name AS meter, device, source, sum(duration_us) AS duration_us, sum(gap_us) AS gap_us,\n" \
    "  sum(meter_uj) AS meter_uj, sum(requests_uj) AS requests_uj, sum(idle_uj) AS idle_uj,\n" \
    "  sum(server_uj) AS server_uj, sum(other_uj) AS other_uj,\n" MARKS("meter_uj") \
    "FROM window_sums JOIN meter_rows USING (meter) WHERE span_s = " seconds "\n" \
    "GROUP BY start_s, host_name, name, device, source;\n" \
    "CREATE VIEW charges_by_" name " AS SELECT " STARTS ",\n" \
    "  tenant, model, plan, device, source, sum(energy_uj) AS energy_uj,\n" MARKS("energy_uj") \
    "FROM charge_sums JOIN meter_rows USING (meter) WHERE span_s = " seconds "\n" \
    "GROUP BY start_s, tenant, model, plan, device, source;\n" \
    "CREATE VIEW layers_by_" name " AS SELECT " STARTS ",\n" \
    "  model, plan, layer, device, precision, source, sum(busy_ns) AS busy_ns, sum(energy_uj) AS energy_uj,\n" \
    MARKS("energy_uj") \
    "FROM layer_sums JOIN meter_rows USING (meter) WHERE span_s = " seconds "\n" \
    "GROUP BY start_s, model, plan, layer, device, precision, source;\n"

/* A released migration is never edited: a change is a new one at the end. Views may gain columns but lose none. */
static const char *const migrations[] = {
    /* Ids rise with time, so as the key they make each commit an append to one tree. */
    "CREATE TABLE request_rows (\n"
    "  id TEXT PRIMARY KEY, started_us INTEGER NOT NULL, tenant TEXT NOT NULL DEFAULT 'default',\n"
    "  model TEXT, route TEXT, status INTEGER NOT NULL, plan TEXT NOT NULL,\n"
    "  queue_us INTEGER NOT NULL, compute_us INTEGER NOT NULL, tokens_in INTEGER, tokens_out INTEGER,\n"
    "  energy_uj INTEGER NOT NULL, energy_source TEXT NOT NULL, settled INTEGER NOT NULL DEFAULT 0,\n"
    "  batch_size INTEGER NOT NULL, caller_id TEXT\n"
    ") WITHOUT ROWID;\n"
    "CREATE VIEW requests AS SELECT\n"
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n"
    "  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,\n"
    "  energy_uj, energy_source, settled, batch_size, caller_id, started_us\n"
    "FROM request_rows;",

    "ALTER TABLE request_rows ADD COLUMN tokens_cached INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN decode_uj INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN audio_us INTEGER;\n"
    "DROP VIEW requests;\n"
    "CREATE VIEW requests AS SELECT\n"
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n"
    "  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,\n"
    "  energy_uj, energy_source, settled, batch_size, caller_id, started_us,\n"
    "  tokens_cached, energy_uj - decode_uj AS prefill_uj, decode_uj, audio_us / 1e6 AS audio_seconds\n"
    "FROM request_rows;",

    /* A copy has its original's ids, even if each is migrated by itself. Before `rows_from_us`, requests and windows
     * may have been pruned; before `minutes_from_us`, sums by the minute; before `totals_from_us`, anything. */
    "CREATE TABLE ledger (\n"
    "  id TEXT NOT NULL, rows_from_us INTEGER NOT NULL, minutes_from_us INTEGER NOT NULL,\n"
    "  totals_from_us INTEGER NOT NULL, layer_minutes_from_us INTEGER NOT NULL,\n"
    "  layer_quarters_from_us INTEGER NOT NULL);\n"
    "INSERT INTO ledger SELECT coalesce(min(id), lower(hex(randomblob(16)))), 0, 0, 0, 0, 0 FROM request_rows;\n"
    /* A run is one start of a server. Run 0 and meter -1 stand for the releases that kept neither. */
    "CREATE TABLE run_rows (run INTEGER PRIMARY KEY, id TEXT NOT NULL, started_us INTEGER, ended_us INTEGER);\n"
    "INSERT INTO run_rows SELECT 0, id, started_us, (SELECT max(started_us) FROM request_rows)\n"
    "FROM request_rows ORDER BY id LIMIT 1;\n"
    "CREATE TABLE meter_rows (\n"
    "  meter INTEGER PRIMARY KEY, run INTEGER NOT NULL, host_id TEXT, host_name TEXT, name TEXT,\n"
    "  device TEXT NOT NULL, source TEXT NOT NULL);\n"
    "INSERT INTO meter_rows (meter, run, device, source) SELECT -1, run, 'unknown', 'unknown' FROM run_rows;\n"
    /* See store/retention.c. */
    "CREATE TABLE clock_stretches (offset_us INTEGER NOT NULL, until_age_us INTEGER NOT NULL);\n"
    "INSERT INTO clock_stretches SELECT ended_us, 0 FROM run_rows;\n"

    /* `shares` is JSON, [[meter, busy_ns, energy_uj, modelled_uj], ...], so that a request costs one insert.
     * `settled` is an hg_row_state. */
    "ALTER TABLE request_rows ADD COLUMN run INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE request_rows ADD COLUMN modelled_uj INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN simulated_uj INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE request_rows ADD COLUMN reply_uj INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN shares TEXT;\n"
    /* An index of the provisional rows would cost each request two more writes. Nearly all of them are the newest rows,
     * past the frontier, so only those that come in behind it are indexed. */
    "CREATE TABLE frontier AS SELECT coalesce(max(id), '') AS id FROM request_rows;\n"
    "ALTER TABLE request_rows ADD COLUMN is_behind INTEGER;\n"
    "CREATE INDEX stragglers ON request_rows (id) WHERE settled = 0 AND is_behind;\n"
    "CREATE VIEW provisional_rows AS SELECT r.* FROM (\n"
    "  SELECT id FROM request_rows WHERE id > (SELECT id FROM frontier) AND settled = 0 AND NOT is_behind\n"
    "  UNION ALL SELECT id FROM request_rows INDEXED BY stragglers WHERE settled = 0 AND is_behind LIMIT -1\n"
    ") CROSS JOIN request_rows r USING (id);\n"
    /* What closed windows have charged to requests that are not settled yet. */
    "CREATE TABLE open_requests (\n"
    "  id TEXT PRIMARY KEY, started_us INTEGER NOT NULL, tenant TEXT NOT NULL, model TEXT, route TEXT,\n"
    "  plan TEXT NOT NULL, decode_uj INTEGER NOT NULL, shares TEXT NOT NULL\n"
    ") WITHOUT ROWID;\n"
    /* The last figures of a crowded window's requests, [[id, decode_uj, shares], ...], until their rows have them. */
    "CREATE TABLE backlog (first_id TEXT NOT NULL, settlements TEXT NOT NULL);\n"
    "CREATE TABLE window_rows (\n"
    "  sequence INTEGER PRIMARY KEY AUTOINCREMENT, meter INTEGER NOT NULL, started_us INTEGER NOT NULL,\n"
    "  duration_us INTEGER NOT NULL, meter_uj INTEGER NOT NULL, requests_uj INTEGER NOT NULL,\n"
    "  idle_uj INTEGER NOT NULL, server_uj INTEGER NOT NULL, other_uj INTEGER NOT NULL, is_gap INTEGER NOT NULL);\n"
    "CREATE INDEX windows_by_time ON window_rows (started_us);\n"
    "CREATE TABLE event_rows (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, at_us INTEGER NOT NULL, kind TEXT NOT NULL,\n"
    "  tenant TEXT, model TEXT, device TEXT, detail TEXT);\n"
    "CREATE INDEX events_by_time ON event_rows (at_us);\n"
    "CREATE TABLE shelf (\n"
    "  kind TEXT, key TEXT, version INTEGER, stored_s INTEGER NOT NULL, data BLOB NOT NULL,\n"
    "  PRIMARY KEY (kind, key, version));\n"

    /* Each sum is kept at every span. Quarter hours add up to the days and months of any time zone. */
    "CREATE TABLE spans (span_s INTEGER PRIMARY KEY);\n"
    "INSERT INTO spans VALUES (60), (900), (86400);\n"
    /* By the request's start, once it is no longer provisional. Meter 0 is the whole request. */
    "CREATE TABLE request_sums (\n"
    "  span_s INTEGER, start_s INTEGER, run INTEGER, meter INTEGER, tenant TEXT, model TEXT, plan TEXT, source TEXT,\n"
    "  requests INTEGER, failed INTEGER, ran INTEGER, tokens_in INTEGER, tokens_out INTEGER, tokens_cached INTEGER,\n"
    "  audio_us INTEGER, queue_us INTEGER, compute_us INTEGER, energy_uj INTEGER, decode_uj INTEGER,\n"
    "  modelled_uj INTEGER, simulated_uj INTEGER, text_uj INTEGER, audio_uj INTEGER,\n"
    "  PRIMARY KEY (span_s, start_s, run, meter, tenant, model, plan, source)\n"
    ") WITHOUT ROWID;\n"
    /* These three are by the window's start, so that each adds up to the same `requests_uj`. */
    "CREATE TABLE window_sums (\n"
    "  span_s INTEGER, start_s INTEGER, meter INTEGER, duration_us INTEGER, first_us INTEGER, last_us INTEGER,\n"
    "  meter_uj INTEGER, requests_uj INTEGER, idle_uj INTEGER, server_uj INTEGER, other_uj INTEGER,\n"
    "  gap_us INTEGER, gap_uj INTEGER, PRIMARY KEY (span_s, start_s, meter)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE charge_sums (\n"
    "  span_s INTEGER, start_s INTEGER, meter INTEGER, tenant TEXT, model TEXT, plan TEXT,\n"
    "  energy_uj INTEGER, gap_uj INTEGER, PRIMARY KEY (span_s, start_s, meter, tenant, model, plan)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE layer_sums (\n"
    "  span_s INTEGER, start_s INTEGER, meter INTEGER, model TEXT, plan TEXT, layer TEXT, precision TEXT,\n"
    "  busy_ns INTEGER, energy_uj INTEGER, gap_uj INTEGER,\n"
    "  PRIMARY KEY (span_s, start_s, meter, model, plan, layer, precision)\n"
    ") WITHOUT ROWID;\n"

    SHARES_AND_TERMS("request") SHARES_AND_TERMS("provisional")
    "INSERT INTO request_sums SELECT\n"
    "  60, started_us / 60000000 * 60, run, meter, tenant, model, plan, source, " REQUEST_SUMS
    "FROM request_terms GROUP BY 2, 3, 4, 5, 6, 7, 8;\n"
    "INSERT INTO request_sums SELECT\n"
    "  s.span_s, start_s / s.span_s * s.span_s, run, meter, tenant, model, plan, source, " REQUEST_SUMS
    "FROM request_sums, spans s WHERE s.span_s > 60 GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;\n"
    /* Every request, in any snapshot. A key may come more than once. */
    "CREATE VIEW request_totals AS\n"
    "SELECT *, 0 AS provisional FROM request_sums\n"
    "UNION ALL\n"
    "SELECT span_s, started_us / 1000000 / span_s * span_s, run, meter, tenant, model, plan, source, requests,\n"
    "  failed, ran, tokens_in, tokens_out, tokens_cached, audio_us, queue_us, compute_us, energy_uj, decode_uj,\n"
    "  modelled_uj, simulated_uj, text_uj, audio_uj, 1\n"
    "FROM spans, provisional_terms;\n"

    /* The public views. */
    "DROP VIEW requests;\n"
    "CREATE VIEW requests AS SELECT\n" REQUEST_COLUMNS "\n"
    "FROM request_rows;\n"
    "CREATE VIEW request_devices AS SELECT\n" DEVICE_COLUMNS "\n"
    "FROM request_shares s CROSS JOIN meter_rows USING (meter);\n"
    "CREATE VIEW balance AS SELECT\n"
    "  name AS meter, sequence AS \"window\", meter_uj, requests_uj, idle_uj, server_uj, other_uj,\n"
    "  strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n"
    "  started_us, duration_us, device, iif(is_gap AND source != 'simulated', 'model', source) AS source,\n"
    "  is_gap AS gap, host_name AS host, host_id, run\n"
    "FROM window_rows JOIN meter_rows USING (meter);\n"
    "CREATE VIEW events AS SELECT\n"
    "  id, strftime('%Y-%m-%d %H:%M:%f', at_us / 1000 / 1000.0, 'unixepoch') AS at,\n"
    "  at_us, kind, tenant, model, device, detail, run\n"
    "FROM event_rows;\n"
    "CREATE VIEW runs AS SELECT\n"
    "  run, r.id, l.id AS ledger_id, datetime(started_us / 1000000, 'unixepoch') AS started_at,\n"
    "  datetime(ended_us / 1000000, 'unixepoch') AS ended_at,\n"
    "  (SELECT host_name FROM meter_rows m WHERE m.run = r.run) AS host\n"
    "FROM run_rows r, ledger l;\n"
    BY_SPAN("minute", "60") BY_SPAN("quarter_hour", "900") BY_SPAN("day", "86400"),

    /* A share may have a fifth number: what another server reported for the layers that it ran. */
    "DROP VIEW requests;\n"
    "CREATE VIEW requests AS SELECT\n" REQUEST_COLUMNS ",\n"
    "  (SELECT coalesce(sum(value ->> 4), 0) FROM json_each(shares)) AS remote_uj\n"
    "FROM request_rows;\n"
    "DROP VIEW request_devices;\n"
    "CREATE VIEW request_devices AS SELECT\n" DEVICE_COLUMNS ",\n"
    "  (SELECT coalesce(sum(value ->> 4), 0) FROM request_rows r, json_each(r.shares)\n"
    "   WHERE r.id = s.id AND value ->> 0 = s.meter) AS remote_uj\n"
    "FROM request_shares s CROSS JOIN meter_rows USING (meter);",
};
/* clang-format on */

hg_schema hg_schema_current(void) { return (hg_schema){migrations, HG_COUNT(migrations)}; }
