// The latest requests, or those that took the most energy.
import { empty, fill, find, make, name } from './dom.js';
import * as format from './format.js';

const milliseconds = (value) => format.duration(value == null ? null : value / 1e3);

function size(row) {
  if (row.audio_seconds) return `${format.duration(row.audio_seconds)} of audio`;
  if (row.tokens_out) return `${format.count(row.tokens_in)} → ${format.counted(row.tokens_out, 'token')}`;
  return row.tokens_in ? format.counted(row.tokens_in, 'token') : '';
}

function energy(row) {
  const figure = format.marked(format.energy(row.energy_uj), row);
  return row.settled ? figure : make('em', { title: 'Provisional: its window has not closed' }, figure);
}

const record = (row) => `api/energy/requests/${encodeURIComponent(row.id)}`;

// Each has a title, its classes (`extra` ones give way on a narrow screen) and a cell's content.
const COLUMNS = [
  ['Time', '', (row) => make('a', { href: record(row), title: row.id, 'data-key': row.id }, format.moment(row.time))],
  ['Tenant', '.text', (row) => name(row.tenant)],
  ['Model', '.text', (row) => name(row.model ?? '')],
  ['Route', '.extra.hint', (row) => row.route],
  ['Status', '', (row) => make(row.status === 200 ? 'span.status' : 'span.status.failed', null, String(row.status))],
  ['Size', '.extra.number', size],
  ['Queue', '.extra.number', (row) => milliseconds(row.queue_ms)],
  ['Compute', '.extra.number', (row) => milliseconds(row.compute_ms)],
  ['Energy', '.number', energy],
];

export function showRequests({ rows }) {
  const head = make('tr', null, COLUMNS.map(([title, classes]) => make(`th${classes}`, { scope: 'col' }, title)));
  const lines = rows.map((row) =>
    make('tr', null, COLUMNS.map(([, classes, cell]) => make(`td${classes}`, null, cell(row)))));
  fill(find('#requests .body'), rows.length ? make('table', null, make('thead', null, head), make('tbody', null, lines))
    : empty('No requests in this range', 'Each one is listed here as soon as it is answered.'));
}
