// The headline figures, and what stands behind them.
import { fill, find, make } from './dom.js';
import * as format from './format.js';

const LEAST_TOLD_GAP = 0.05; // of the range; the open window is always missing
const MEANINGS = {
  modelled: 'is worked out from time and assumed watts: no counter was read for it.',
  simulated: 'is that of a simulated device: no hardware drew it.',
};

function sourceNotes({ rows, total }) {
  const notes = format.SOURCES.filter((source) => total && source.has(total)).map(({ word, sign, has }) => {
    const part = total[`${word}_uj`];
    const devices = [...new Set(rows.filter(has).map((row) => row.device))].join(', ');
    const amount = part === total.energy_uj ? 'All' : format.percent(part, total.energy_uj);
    return make('p', null, make(`span.badge.${word}`, null, `${sign} ${word}`),
      `${amount} of this energy (${devices}) ${MEANINGS[word]}`);
  });
  const read = rows.filter((row) => row.energy_uj > row.modelled_uj + row.simulated_uj);
  const counters = [...new Set(read.map((row) => `${row.device} by ${row.source}`))].join(', ');
  return [notes, counters && make('p', null, make('span.badge.metered', null, 'metered'),
    `Read from a counter: ${counters}. A request's figure is its share of the meter.`)];
}

const tile = (title, value, ...details) =>
  make('div.card.tile', null, make('h2', null, title), make('div.value', null, value),
    make('div.hint', null, details.filter(Boolean).join(' · ')));

function energyTile(meters) {
  const total = meters?.total;
  if (!total?.energy_uj) return tile('Energy', format.energy(null), meters && 'Nothing recorded');
  return tile('Energy', format.marked(format.energy(total.energy_uj), total),
    format.scaled(total.energy_uj / 3.6e9, 'Wh'),
    total.cost != null && `${format.brief(total.cost)} ${meters.currency ?? 'in cost'}`,
    total.co2_g != null && `${format.scaled(total.co2_g, 'g')} CO₂`);
}

function powerTile(meters, power) {
  const steps = power?.rows.filter((row) => row.watts != null) ?? [];
  if (!steps.length || !meters?.total) return tile('Average power', format.power(null), power && 'Nothing recorded');
  const isPartial = meters.hours_not_covered > LEAST_TOLD_GAP * meters.hours;
  return tile('Average power', format.marked(format.power(meters.total.watts), meters.total),
    `peak ${format.power(Math.max(...steps.map((row) => row.watts)))}`,
    isPartial && `${format.percent(meters.hours - meters.hours_not_covered, meters.hours)} of the time recorded`);
}

function requestTiles(usage) {
  const total = usage?.total;
  if (!total?.requests) {
    const detail = usage && 'None in this range';
    return [tile('Requests', format.count(usage && 0), detail),
      tile('Energy per request', format.energy(null), detail)];
  }
  const tokens = total.tokens_in + total.tokens_out;
  return [
    tile('Requests', format.count(total.requests), `${total.failed ? format.count(total.failed) : 'none'} failed`,
      tokens && format.counted(tokens, 'token'),
      total.audio_seconds && `${format.duration(total.audio_seconds)} of audio`),
    tile('Energy per request', format.marked(format.scaled(total.joules_per_request, 'J'), total),
      `${format.energy(total.energy_uj)} on requests in all`,
      total.estimated_saving_percent >= 1 && `an estimated ${Math.round(total.estimated_saving_percent)}% below f32`),
  ];
}

/** Each report is undefined if it could not be read. */
export function showSummary(meters, power, usage) {
  fill(find('#sources'), meters && sourceNotes(meters));
  fill(find('#summary'), energyTile(meters), powerTile(meters, power), requestTiles(usage));
}
