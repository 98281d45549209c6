// Numbers and times as people read them. An unknown value is a dash, never a zero.
import { make } from './dom.js';

const UNKNOWN = '–';
const threeDigits = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const PREFIXES = [[1e9, 'G'], [1e6, 'M'], [1e3, 'k'], [1, ''], [1e-3, 'm'], [1e-6, 'µ']];

export const brief = (value) => (value == null ? UNKNOWN : threeDigits.format(value));
export const count = (value) => (value == null ? UNKNOWN : value.toLocaleString());
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export function scaled(value, unit) {
  if (value == null) return UNKNOWN;
  const rounded = Number(value.toPrecision(3));
  const [factor, prefix] = value ? (PREFIXES.find(([least]) => rounded >= least) ?? PREFIXES.at(-1)) : [1, ''];
  return `${brief(value / factor)}\u00a0${prefix}${unit}`;
}

export const energy = (microjoules) => scaled(microjoules == null ? null : microjoules / 1e6, 'J');
export const power = (watts) => scaled(watts, 'W');

export function percent(part, whole) {
  if (!whole) return UNKNOWN;
  const value = (100 * part) / whole;
  if (value > 0 && value < 1) return '<1%';
  return value > 99 && value < 100 ? '>99%' : `${Math.round(value)}%`;
}

export function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  const long = [[86400, 'days'], [3600, 'h'], [60, 'min']].find(([unit]) => seconds >= 2 * unit);
  return long ? `${brief(seconds / long[0])}\u00a0${long[1]}` : scaled(seconds, 's');
}

export const day = (time) => new Date(time).toLocaleDateString(undefined, { month: 'short', day: 'numeric' });

export const clock = (time, withSeconds) =>
  new Date(time).toLocaleTimeString(undefined, { timeStyle: withSeconds ? 'medium' : 'short', hourCycle: 'h23' });

export function moment(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return isToday ? clock(time, true) : `${day(time)}, ${clock(time, true)}`;
}

/** The sources that no counter stands behind, each with its sign and the fields that give its part of a figure. */
export const SOURCES = [
  { word: 'modelled', sign: '≈', has: (row) => row.modelled_uj > 0 || row.modelled_w > 0 },
  { word: 'simulated', sign: '◇', has: (row) => row.simulated_uj > 0 || row.simulated_w > 0 },
];

/** A figure, after the sign of each such source that has a part in any of `rows`. */
export function marked(text, ...rows) {
  const signs = SOURCES.filter((source) => rows.some(source.has)).map(({ word, sign }) =>
    make(`abbr.sign.${word}`, { title: `Wholly or partly ${word}` }, sign));
  return make('span.figure', null, signs, text);
}

/** A figure of the cost model, which is only as real as the meters that it was fitted to. */
export const predicted = (text, { energy_sources: sources }) =>
  marked(text, { modelled_uj: Number(sources.includes('model')), simulated_uj: Number(sources.includes('simulated')) });

export const MEASURES = { kl: 'mean KL divergence', cosine: 'mean 1 − cosine', l2: 'relative L2 error' };

export const error = (value) => (value && value < 1e-4 ? Number(value.toPrecision(2)).toExponential() : brief(value));
