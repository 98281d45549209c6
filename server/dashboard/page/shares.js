// The requests' energy by tenant, model or device, as bars. Choosing a bar filters the page below the chart.
import { empty, fill, find, make, name } from './dom.js';
import * as format from './format.js';

const ABSENT = { tenant: 'No tenant', model: 'Names not served', device: 'Never ran' };

function bar(row, total, label, attributes) {
  const width = `${total.energy_uj ? (100 * row.energy_uj) / total.energy_uj : 0}%`;
  return make(attributes ? 'button.share' : 'div.share', attributes,
    label, make('span.hint', null, format.counted(row.requests, 'request')),
    format.marked(format.energy(row.energy_uj), row),
    make('span.track', null, make('i', { style: { width } })),
    make('span.hint.part', null, format.percent(row.energy_uj, total.energy_uj)));
}

export function showShares(key, { rows, rest, total }, chosen, onChoose) {
  const bars = rows.map((row) => {
    const value = row[key];
    if (!value) return bar(row, total, make('span.name.hint', null, ABSENT[key]));
    const onclick = () => onChoose(value === chosen ? null : value);
    return bar(row, total, name(value), { 'data-key': value, 'aria-pressed': value === chosen, onclick });
  });
  if (rest) bars.push(bar(rest, total, make('span.name.hint', null, 'All others')));
  fill(find(`#by-${key} .body`), bars.length ? bars : empty('No requests in this range'));
}
