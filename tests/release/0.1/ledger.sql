-- Three requests to a server, as sqlite3's .dump gives them. The stamps and the shelf's row were added by hand.
PRAGMA application_id = 1212630349;
PRAGMA user_version = 4;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE request_rows (
  id TEXT PRIMARY KEY, started_us INTEGER NOT NULL, tenant TEXT NOT NULL DEFAULT 'default',
  model TEXT, route TEXT, status INTEGER NOT NULL, plan TEXT NOT NULL,
  queue_us INTEGER NOT NULL, compute_us INTEGER NOT NULL, tokens_in INTEGER, tokens_out INTEGER,
  energy_uj INTEGER NOT NULL, energy_source TEXT NOT NULL, settled INTEGER NOT NULL DEFAULT 0,
  batch_size INTEGER NOT NULL, caller_id TEXT
, tokens_cached INTEGER, decode_uj INTEGER, audio_us INTEGER, run INTEGER NOT NULL DEFAULT 0, modelled_uj INTEGER, simulated_uj INTEGER NOT NULL DEFAULT 0, reply_uj INTEGER, shares TEXT, is_behind INTEGER) WITHOUT ROWID;
INSERT INTO request_rows VALUES('01a2cbbd-bc72-7024-aae1-6e5d8a6012ff',1798714539122009,'default','net','/v2/models/{model}/infer',200,'cpu-f32',3886,57,NULL,NULL,41,'model',1,1,'Zoë 1',NULL,NULL,NULL,1,41,0,41,'[[1,13747,41,41]]',0);
INSERT INTO request_rows VALUES('01a2cbbd-bc92-70f1-8850-98d0744b895e',1798714539154059,'default','net','/v2/models/{model}/infer',200,'cpu-f32',24,13,NULL,NULL,15,'model',1,1,'Zoë 1',NULL,NULL,NULL,1,15,0,15,'[[1,5010,15,15]]',0);
INSERT INTO request_rows VALUES('01a2cbbd-bcad-7fc2-9e7d-14db9987954f',1798714539181985,'default','absent','/v2/models/{model}/infer',404,'none',0,0,NULL,NULL,0,'model',1,0,'Zoë 1',NULL,NULL,NULL,1,0,0,0,'[]',0);
CREATE TABLE ledger (
  id TEXT NOT NULL, rows_from_us INTEGER NOT NULL, minutes_from_us INTEGER NOT NULL,
  totals_from_us INTEGER NOT NULL, layer_minutes_from_us INTEGER NOT NULL,
  layer_quarters_from_us INTEGER NOT NULL);
INSERT INTO ledger VALUES('8f12519a8466de370aded3f9a4d1db41',0,0,0,0,0);
CREATE TABLE run_rows (run INTEGER PRIMARY KEY, id TEXT NOT NULL, started_us INTEGER, ended_us INTEGER);
INSERT INTO run_rows VALUES(1,'783993af84eb7cfd9d36ddfc755e7ed8',1798714538934144,1798714540433938);
CREATE TABLE meter_rows (
  meter INTEGER PRIMARY KEY, run INTEGER NOT NULL, host_id TEXT, host_name TEXT, name TEXT,
  device TEXT NOT NULL, source TEXT NOT NULL);
INSERT INTO meter_rows VALUES(1,1,'00000000-0000-4000-8000-000000000001','host','model:cpu','cpu','model');
CREATE TABLE clock_stretches (offset_us INTEGER NOT NULL, until_age_us INTEGER NOT NULL);
INSERT INTO clock_stretches VALUES(1798714538934144,1499794);
CREATE TABLE frontier(id);
INSERT INTO frontier VALUES('01a2cbbd-bcad-7fc2-9e7d-14db9987954f');
CREATE TABLE open_requests (
  id TEXT PRIMARY KEY, started_us INTEGER NOT NULL, tenant TEXT NOT NULL, model TEXT, route TEXT,
  plan TEXT NOT NULL, decode_uj INTEGER NOT NULL, shares TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE backlog (first_id TEXT NOT NULL, settlements TEXT NOT NULL);
CREATE TABLE window_rows (
  sequence INTEGER PRIMARY KEY AUTOINCREMENT, meter INTEGER NOT NULL, started_us INTEGER NOT NULL,
  duration_us INTEGER NOT NULL, meter_uj INTEGER NOT NULL, requests_uj INTEGER NOT NULL,
  idle_uj INTEGER NOT NULL, server_uj INTEGER NOT NULL, other_uj INTEGER NOT NULL, is_gap INTEGER NOT NULL);
INSERT INTO window_rows VALUES(1,1,1798714538942985,1000461,789845,56,770355,19434,0,0);
INSERT INTO window_rows VALUES(2,1,1798714539943446,482865,376349,0,371806,4543,0,0);
CREATE TABLE event_rows (
  id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, at_us INTEGER NOT NULL, kind TEXT NOT NULL,
  tenant TEXT, model TEXT, device TEXT, detail TEXT);
INSERT INTO event_rows VALUES(1,1,1798714538934144,'start',NULL,NULL,NULL,'the server started as process 6819');
INSERT INTO event_rows VALUES(2,1,1798714538950173,'load',NULL,'net',NULL,'net runs on cpu (1 layers), as plan cpu-f32, with 0.0 MB of weights; its version is 1');
INSERT INTO event_rows VALUES(3,1,1798714540433938,'stop',NULL,NULL,NULL,'the server stopped');
CREATE TABLE shelf (
  kind TEXT, key TEXT, version INTEGER, stored_s INTEGER NOT NULL, data BLOB NOT NULL,
  PRIMARY KEY (kind, key, version));
CREATE TABLE spans (span_s INTEGER PRIMARY KEY);
INSERT INTO spans VALUES(60);
INSERT INTO spans VALUES(900);
INSERT INTO spans VALUES(86400);
CREATE TABLE request_sums (
  span_s INTEGER, start_s INTEGER, run INTEGER, meter INTEGER, tenant TEXT, model TEXT, plan TEXT, source TEXT,
  requests INTEGER, failed INTEGER, ran INTEGER, tokens_in INTEGER, tokens_out INTEGER, tokens_cached INTEGER,
  audio_us INTEGER, queue_us INTEGER, compute_us INTEGER, energy_uj INTEGER, decode_uj INTEGER,
  modelled_uj INTEGER, simulated_uj INTEGER, text_uj INTEGER, audio_uj INTEGER,
  PRIMARY KEY (span_s, start_s, run, meter, tenant, model, plan, source)
) WITHOUT ROWID;
INSERT INTO request_sums VALUES(60,1798714500,1,0,'default','','none','model',1,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO request_sums VALUES(60,1798714500,1,0,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
INSERT INTO request_sums VALUES(60,1798714500,1,1,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
INSERT INTO request_sums VALUES(900,1798713900,1,0,'default','','none','model',1,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO request_sums VALUES(900,1798713900,1,0,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
INSERT INTO request_sums VALUES(900,1798713900,1,1,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
INSERT INTO request_sums VALUES(86400,1798675200,1,0,'default','','none','model',1,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO request_sums VALUES(86400,1798675200,1,0,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
INSERT INTO request_sums VALUES(86400,1798675200,1,1,'default','net','cpu-f32','model',2,0,2,0,0,0,0,3910,70,56,0,56,0,0,0);
CREATE TABLE window_sums (
  span_s INTEGER, start_s INTEGER, meter INTEGER, duration_us INTEGER, first_us INTEGER, last_us INTEGER,
  meter_uj INTEGER, requests_uj INTEGER, idle_uj INTEGER, server_uj INTEGER, other_uj INTEGER,
  gap_us INTEGER, gap_uj INTEGER, PRIMARY KEY (span_s, start_s, meter)
) WITHOUT ROWID;
INSERT INTO window_sums VALUES(60,1798714500,1,1483326,1798714538942985,1798714540426311,1166194,56,1142161,23977,0,0,0);
INSERT INTO window_sums VALUES(900,1798713900,1,1483326,1798714538942985,1798714540426311,1166194,56,1142161,23977,0,0,0);
INSERT INTO window_sums VALUES(86400,1798675200,1,1483326,1798714538942985,1798714540426311,1166194,56,1142161,23977,0,0,0);
CREATE TABLE charge_sums (
  span_s INTEGER, start_s INTEGER, meter INTEGER, tenant TEXT, model TEXT, plan TEXT,
  energy_uj INTEGER, gap_uj INTEGER, PRIMARY KEY (span_s, start_s, meter, tenant, model, plan)
) WITHOUT ROWID;
INSERT INTO charge_sums VALUES(60,1798714500,1,'default','net','cpu-f32',56,0);
INSERT INTO charge_sums VALUES(900,1798713900,1,'default','net','cpu-f32',56,0);
INSERT INTO charge_sums VALUES(86400,1798675200,1,'default','net','cpu-f32',56,0);
CREATE TABLE layer_sums (
  span_s INTEGER, start_s INTEGER, meter INTEGER, model TEXT, plan TEXT, layer TEXT, precision TEXT,
  busy_ns INTEGER, energy_uj INTEGER, gap_uj INTEGER,
  PRIMARY KEY (span_s, start_s, meter, model, plan, layer, precision)
) WITHOUT ROWID;
INSERT INTO layer_sums VALUES(60,1798714500,1,'net','cpu-f32','fc','f32',18757,56,0);
INSERT INTO layer_sums VALUES(900,1798713900,1,'net','cpu-f32','fc','f32',18757,56,0);
INSERT INTO layer_sums VALUES(86400,1798675200,1,'net','cpu-f32','fc','f32',18757,56,0);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('event_rows',3);
INSERT INTO sqlite_sequence VALUES('window_rows',2);
CREATE INDEX stragglers ON request_rows (id) WHERE settled = 0 AND is_behind;
CREATE VIEW provisional_rows AS SELECT r.* FROM (
  SELECT id FROM request_rows WHERE id > (SELECT id FROM frontier) AND settled = 0 AND NOT is_behind
  UNION ALL SELECT id FROM request_rows INDEXED BY stragglers WHERE settled = 0 AND is_behind LIMIT -1
) CROSS JOIN request_rows r USING (id);
CREATE INDEX windows_by_time ON window_rows (started_us);
CREATE INDEX events_by_time ON event_rows (at_us);
CREATE VIEW request_shares AS
SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, 0 AS meter, energy_source AS source, NULL AS busy_ns,
  energy_uj, decode_uj, coalesce(modelled_uj, energy_uj * (instr(energy_source, 'model') > 0)) AS modelled_uj,
  simulated_uj
FROM request_rows
UNION ALL
SELECT r.id, started_us, r.run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, meter, source, value ->> 1, value ->> 2,
  CAST(1.0 * decode_uj * (value ->> 2) / energy_uj + 0.5 AS INTEGER), value ->> 3,
  (value ->> 2) * (source = 'simulated')
FROM request_rows r CROSS JOIN json_each(shares) CROSS JOIN meter_rows ON meter = value ->> 0
UNION ALL
SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, -1, energy_source, NULL, energy_uj, decode_uj,
  energy_uj * (instr(energy_source, 'model') > 0), 0
FROM request_rows WHERE run = 0 AND (batch_size > 0 OR energy_uj > 0);
CREATE VIEW request_terms AS SELECT
  id, started_us, settled, run, meter, tenant, iif(status = 404, '', coalesce(model, '')) AS model, plan,
  source, 1 AS requests, status != 200 AS failed, batch_size > 0 AS ran, coalesce(tokens_in, 0) AS tokens_in,
  coalesce(tokens_out, 0) AS tokens_out, coalesce(tokens_cached, 0) AS tokens_cached,
  coalesce(audio_us, 0) AS audio_us, queue_us, compute_us, energy_uj, coalesce(decode_uj, 0) AS decode_uj,
  modelled_uj, simulated_uj, energy_uj * (tokens_in NOT NULL) AS text_uj,
  energy_uj * (audio_us NOT NULL) AS audio_uj, settled = 0 AND run > 0 AS provisional
FROM request_shares;
CREATE VIEW provisional_shares AS
SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, 0 AS meter, energy_source AS source, NULL AS busy_ns,
  energy_uj, decode_uj, coalesce(modelled_uj, energy_uj * (instr(energy_source, 'model') > 0)) AS modelled_uj,
  simulated_uj
FROM provisional_rows
UNION ALL
SELECT r.id, started_us, r.run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, meter, source, value ->> 1, value ->> 2,
  CAST(1.0 * decode_uj * (value ->> 2) / energy_uj + 0.5 AS INTEGER), value ->> 3,
  (value ->> 2) * (source = 'simulated')
FROM provisional_rows r CROSS JOIN json_each(shares) CROSS JOIN meter_rows ON meter = value ->> 0
UNION ALL
SELECT id, started_us, run, settled, tenant, model, plan, status, batch_size, tokens_in, tokens_out,
  tokens_cached, audio_us, queue_us, compute_us, -1, energy_source, NULL, energy_uj, decode_uj,
  energy_uj * (instr(energy_source, 'model') > 0), 0
FROM provisional_rows WHERE run = 0 AND (batch_size > 0 OR energy_uj > 0);
CREATE VIEW provisional_terms AS SELECT
  id, started_us, settled, run, meter, tenant, iif(status = 404, '', coalesce(model, '')) AS model, plan,
  source, 1 AS requests, status != 200 AS failed, batch_size > 0 AS ran, coalesce(tokens_in, 0) AS tokens_in,
  coalesce(tokens_out, 0) AS tokens_out, coalesce(tokens_cached, 0) AS tokens_cached,
  coalesce(audio_us, 0) AS audio_us, queue_us, compute_us, energy_uj, coalesce(decode_uj, 0) AS decode_uj,
  modelled_uj, simulated_uj, energy_uj * (tokens_in NOT NULL) AS text_uj,
  energy_uj * (audio_us NOT NULL) AS audio_uj, settled = 0 AND run > 0 AS provisional
FROM provisional_shares;
CREATE VIEW request_totals AS
SELECT *, 0 AS provisional FROM request_sums
UNION ALL
SELECT span_s, started_us / 1000000 / span_s * span_s, run, meter, tenant, model, plan, source, requests,
  failed, ran, tokens_in, tokens_out, tokens_cached, audio_us, queue_us, compute_us, energy_uj, decode_uj,
  modelled_uj, simulated_uj, text_uj, audio_uj, 1
FROM spans, provisional_terms;
CREATE VIEW balance AS SELECT
  name AS meter, sequence AS "window", meter_uj, requests_uj, idle_uj, server_uj, other_uj,
  strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,
  started_us, duration_us, device, iif(is_gap AND source != 'simulated', 'model', source) AS source,
  is_gap AS gap, host_name AS host, host_id, run
FROM window_rows JOIN meter_rows USING (meter);
CREATE VIEW events AS SELECT
  id, strftime('%Y-%m-%d %H:%M:%f', at_us / 1000 / 1000.0, 'unixepoch') AS at,
  at_us, kind, tenant, model, device, detail, run
FROM event_rows;
CREATE VIEW runs AS SELECT
  run, r.id, l.id AS ledger_id, datetime(started_us / 1000000, 'unixepoch') AS started_at,
  datetime(ended_us / 1000000, 'unixepoch') AS ended_at,
  (SELECT host_name FROM meter_rows m WHERE m.run = r.run) AS host
FROM run_rows r, ledger l;
CREATE VIEW requests_by_minute AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, source, sum(requests) AS requests, sum(failed) AS failed, sum(ran) AS ran,
  sum(tokens_in) AS tokens_in, sum(tokens_out) AS tokens_out, sum(tokens_cached) AS tokens_cached,
  sum(audio_us) AS audio_us, sum(queue_us) AS queue_us, sum(compute_us) AS compute_us,
  sum(energy_uj) AS energy_uj, sum(decode_uj) AS decode_uj, sum(modelled_uj) AS modelled_uj,
  sum(simulated_uj) AS simulated_uj, sum(text_uj) AS text_uj, sum(audio_uj) AS audio_uj
FROM request_totals WHERE span_s = 60 AND meter = 0 AND requests > 0
GROUP BY start_s, tenant, model, plan, source;
CREATE VIEW balance_by_minute AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  host_name AS host, name AS meter, device, source, sum(duration_us) AS duration_us, sum(gap_us) AS gap_us,
  sum(meter_uj) AS meter_uj, sum(requests_uj) AS requests_uj, sum(idle_uj) AS idle_uj,
  sum(server_uj) AS server_uj, sum(other_uj) AS other_uj,
  sum(CASE source WHEN 'model' THEN meter_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(meter_uj * (source = 'simulated')) AS simulated_uj
FROM window_sums JOIN meter_rows USING (meter) WHERE span_s = 60
GROUP BY start_s, host_name, name, device, source;
CREATE VIEW charges_by_minute AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, device, source, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM charge_sums JOIN meter_rows USING (meter) WHERE span_s = 60
GROUP BY start_s, tenant, model, plan, device, source;
CREATE VIEW layers_by_minute AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  model, plan, layer, device, precision, source, sum(busy_ns) AS busy_ns, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM layer_sums JOIN meter_rows USING (meter) WHERE span_s = 60
GROUP BY start_s, model, plan, layer, device, precision, source;
CREATE VIEW requests_by_quarter_hour AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, source, sum(requests) AS requests, sum(failed) AS failed, sum(ran) AS ran,
  sum(tokens_in) AS tokens_in, sum(tokens_out) AS tokens_out, sum(tokens_cached) AS tokens_cached,
  sum(audio_us) AS audio_us, sum(queue_us) AS queue_us, sum(compute_us) AS compute_us,
  sum(energy_uj) AS energy_uj, sum(decode_uj) AS decode_uj, sum(modelled_uj) AS modelled_uj,
  sum(simulated_uj) AS simulated_uj, sum(text_uj) AS text_uj, sum(audio_uj) AS audio_uj
FROM request_totals WHERE span_s = 900 AND meter = 0 AND requests > 0
GROUP BY start_s, tenant, model, plan, source;
CREATE VIEW balance_by_quarter_hour AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  host_name AS host, name AS meter, device, source, sum(duration_us) AS duration_us, sum(gap_us) AS gap_us,
  sum(meter_uj) AS meter_uj, sum(requests_uj) AS requests_uj, sum(idle_uj) AS idle_uj,
  sum(server_uj) AS server_uj, sum(other_uj) AS other_uj,
  sum(CASE source WHEN 'model' THEN meter_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(meter_uj * (source = 'simulated')) AS simulated_uj
FROM window_sums JOIN meter_rows USING (meter) WHERE span_s = 900
GROUP BY start_s, host_name, name, device, source;
CREATE VIEW charges_by_quarter_hour AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, device, source, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM charge_sums JOIN meter_rows USING (meter) WHERE span_s = 900
GROUP BY start_s, tenant, model, plan, device, source;
CREATE VIEW layers_by_quarter_hour AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  model, plan, layer, device, precision, source, sum(busy_ns) AS busy_ns, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM layer_sums JOIN meter_rows USING (meter) WHERE span_s = 900
GROUP BY start_s, model, plan, layer, device, precision, source;
CREATE VIEW requests_by_day AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, source, sum(requests) AS requests, sum(failed) AS failed, sum(ran) AS ran,
  sum(tokens_in) AS tokens_in, sum(tokens_out) AS tokens_out, sum(tokens_cached) AS tokens_cached,
  sum(audio_us) AS audio_us, sum(queue_us) AS queue_us, sum(compute_us) AS compute_us,
  sum(energy_uj) AS energy_uj, sum(decode_uj) AS decode_uj, sum(modelled_uj) AS modelled_uj,
  sum(simulated_uj) AS simulated_uj, sum(text_uj) AS text_uj, sum(audio_uj) AS audio_uj
FROM request_totals WHERE span_s = 86400 AND meter = 0 AND requests > 0
GROUP BY start_s, tenant, model, plan, source;
CREATE VIEW balance_by_day AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  host_name AS host, name AS meter, device, source, sum(duration_us) AS duration_us, sum(gap_us) AS gap_us,
  sum(meter_uj) AS meter_uj, sum(requests_uj) AS requests_uj, sum(idle_uj) AS idle_uj,
  sum(server_uj) AS server_uj, sum(other_uj) AS other_uj,
  sum(CASE source WHEN 'model' THEN meter_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(meter_uj * (source = 'simulated')) AS simulated_uj
FROM window_sums JOIN meter_rows USING (meter) WHERE span_s = 86400
GROUP BY start_s, host_name, name, device, source;
CREATE VIEW charges_by_day AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  tenant, model, plan, device, source, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM charge_sums JOIN meter_rows USING (meter) WHERE span_s = 86400
GROUP BY start_s, tenant, model, plan, device, source;
CREATE VIEW layers_by_day AS SELECT datetime(start_s, 'unixepoch') AS started_at, start_s AS started_s,
  model, plan, layer, device, precision, source, sum(busy_ns) AS busy_ns, sum(energy_uj) AS energy_uj,
  sum(CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END) AS modelled_uj,
  sum(energy_uj * (source = 'simulated')) AS simulated_uj
FROM layer_sums JOIN meter_rows USING (meter) WHERE span_s = 86400
GROUP BY start_s, model, plan, layer, device, precision, source;
CREATE VIEW requests AS SELECT
  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,
  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,
  energy_uj, energy_source, settled > 0 AS settled, batch_size, caller_id, started_us,
  tokens_cached, energy_uj - decode_uj AS prefill_uj, decode_uj, audio_us / 1e6 AS audio_seconds,
  coalesce(modelled_uj, energy_uj * (instr(energy_source, 'model') > 0)) AS modelled_uj, simulated_uj,
  CASE settled WHEN 0 THEN iif(run > 0, 'provisional', 'estimated') WHEN 1 THEN 'settled'
    WHEN 2 THEN 'recovered' ELSE 'unanswered' END AS state, run,
  iif(run > 0, reply_uj, energy_uj) AS reply_uj,
  (SELECT coalesce(sum(value ->> 4), 0) FROM json_each(shares)) AS remote_uj
FROM request_rows;
CREATE VIEW request_devices AS SELECT
  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,
  started_us, tenant, model, plan, device, name AS meter, s.source, busy_ns, energy_uj, modelled_uj,
  simulated_uj, settled > 0 AS settled,
  (SELECT coalesce(sum(value ->> 4), 0) FROM request_rows r, json_each(r.shares)
   WHERE r.id = s.id AND value ->> 0 = s.meter) AS remote_uj
FROM request_shares s CROSS JOIN meter_rows USING (meter);
INSERT INTO shelf VALUES('plans','a key',1,1798714540,X'7b7d');
COMMIT;
