// Each model's layers in running order: a bar in its precision's colour, over a strip in its device's.
import { empty, failure, fill, find, make, name, swatch } from './dom.js';
import * as format from './format.js';

const card = find('#models');
const PRECISIONS = ['f32', 'tf32', 'f16', 'bf16', 'fp8', 'int8', 'w8', 'w4'];
const OUTLIER_RATIO = 3;
const MOST_SPACED_LAYERS = 400;

const precisionColour = (precision) => `var(--${precision}, var(--muted))`;

/** Cards of one kind are shades of one colour. */
function deviceColour(device) {
  const [kind, index = 0] = device.split(':');
  return `color-mix(in oklab, var(--${kind}, var(--muted)), var(--text) ${(Number(index) % 4 || 0) * 18}%)`;
}

/** A layer that decodes otherwise than it reads prompts is drawn in two halves. */
const inPhases = (layer, colourOf) =>
  layer.decode ? `linear-gradient(90deg, ${colourOf(layer)} 50%, ${colourOf(layer.decode)} 0)` : colourOf(layer);

/** The ledger has a row for each plan, device and precision that a layer ran under. */
function sumByLayer(rows) {
  const sums = new Map();
  for (const row of rows) {
    const sum = sums.get(row.layer) ?? { energy_uj: 0, modelled_uj: 0, simulated_uj: 0 };
    for (const field of Object.keys(sum)) sum[field] += row[field];
    sums.set(row.layer, sum);
  }
  return sums;
}

const describeEnergy = (used, totalUj) =>
  [format.marked(format.energy(used.energy_uj), used), ` (${format.percent(used.energy_uj, totalUj)})`];

function describeLayer(layer, used, totalUj) {
  return [name(layer.name), make('span', null,
    `${layer.operation} · ${layer.device} · ${layer.precision}`,
    layer.decode && `, decoding on ${layer.decode.device} in ${layer.decode.precision}`,
    layer.weights && ` · ${format.scaled(layer.weights, '').replace('\u00a0', '')} weights`,
    used && [' · ', describeEnergy(used, totalUj)])];
}

/** "on cpu", or "30 on cuda:0, 4 on cpu". */
function tally(layers, field, word) {
  const counts = new Map();
  for (const layer of layers) counts.set(layer[field], (counts.get(layer[field]) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1])
    .map(([value, count]) => `${counts.size > 1 ? `${count} ` : ''}${word} ${value}`).join(', ');
}

/** A slider to assistive software and the keyboard: the arrow keys walk its layers. */
function layerMap(model, layers, energyRows) {
  const sums = sumByLayer(energyRows ?? []);
  const energyOf = (layer) => sums.get(layer.name)?.energy_uj ?? 0;
  const totalUj = [...sums.values()].reduce((sum, each) => sum + each.energy_uj, 0);
  const ranked = [...layers].sort((a, b) => energyOf(b) - energyOf(a));
  const [mostUj, nextUj] = ranked.slice(0, 2).map(energyOf);
  // A language model's head would flatten all the rest, so such a bar is drawn broken.
  const fullUj = nextUj && mostUj > OUTLIER_RATIO * nextUj ? 1.4 * nextUj : mostUj;
  const unused = energyRows ? 'no energy in this range' : 'its energy could not be read';
  const overview = () => make('span', null,
    `${format.counted(layers.length, 'layer')} · `,
    `${tally(layers, 'device', 'on')} · ${tally(layers, 'precision', 'in')} · `,
    !mostUj ? unused
      : ['most in ', make('bdi', null, ranked[0].name), ': ', describeEnergy(sums.get(ranked[0].name), totalUj)]);
  const caption = make('div.caption.hint', null, overview());
  const cells = layers.map((layer) => make(energyOf(layer) > fullUj ? 'i.broken' : 'i', {
    style: {
      '--precision': inPhases(layer, (each) => precisionColour(each.precision)),
      '--strip': inPhases(layer, (each) => deviceColour(each.device)),
      '--device': deviceColour(layer.device),
      '--part': mostUj ? Math.min(energyOf(layer) / fullUj, 1).toFixed(3) : 0,
    },
  }));
  let at = -1;
  const point = (index) => {
    cells[at]?.classList.remove('pointed');
    at = index == null ? -1 : Math.min(Math.max(index, 0), layers.length - 1);
    cells[at]?.classList.add('pointed');
    fill(caption, at < 0 ? overview() : describeLayer(layers[at], sums.get(layers[at].name), totalUj));
    map.setAttribute('aria-valuetext', caption.innerText);
  };
  const follow = (pointer) => {
    const box = map.getBoundingClientRect();
    point(Math.floor(((pointer.clientX - box.left) / box.width) * layers.length));
  };
  const map = make(`div.map${mostUj ? '' : '.flat'}${layers.length > MOST_SPACED_LAYERS ? '.dense' : ''}`, {
    role: 'slider', tabindex: 0, 'aria-label': `Layers of ${model.name}`, 'data-key': model.name,
    style: { '--count': layers.length },
    onpointerdown: follow,
    onpointermove: follow,
    onpointerleave: (pointer) => pointer.pointerType === 'mouse' && point(null),
    onblur: () => point(null),
    onkeydown: ({ key }) => /^Arrow(Left|Right)$/.test(key) && point(at + (key === 'ArrowLeft' ? -1 : 1)),
  }, cells);
  return [map, caption];
}

function picture({ model, plan, energy }) {
  if (!model.plan) return null;
  if (plan instanceof Error) return failure(plan);
  if (!plan.layers.length) return make('div.hint', null, 'It has no matrix products, and so no layers to place.');
  return layerMap(model, plan.layers, energy.rows);
}

function modelRow(each) {
  const { model } = each;
  const error = model.plan_error == null ? 'error not measured' : `error ${format.brief(model.plan_error)}`;
  return make('article.model', null,
    make('div.about', null, make('h3', null, name(model.name)),
      model.plan && make('div.hint', null, `${model.task} · ${model.plan}`),
      model.plan && make('div.hint', null, model.plan_error === 0 ? 'exact' : error,
        model.running + model.waiting && ` · ${model.running} running, ${model.waiting} waiting`)),
    make('div', null, !model.ready && make('p.refusal', null, `Not ready: ${model.reason}`), picture(each)));
}

/** Each item has the `model`, its `plan` and its layers' `energy`; either of the last two may be an Error. */
export function showLayers(items) {
  const layers = items.flatMap((each) => each.plan?.layers ?? []).flatMap((layer) => [layer, layer.decode ?? layer]);
  const devices = [...new Set(layers.map((layer) => layer.device))].sort();
  const precisions = [...new Set(layers.map((layer) => layer.precision))]
    .sort((a, b) => PRECISIONS.indexOf(a) - PRECISIONS.indexOf(b));
  fill(find('.legend', card),
    precisions.map((each) => make('span', null, swatch(precisionColour(each)), each)),
    devices.map((each) => make('span.strip', null, swatch(deviceColour(each)), each)));
  if (card.querySelector('.pointed')) return; // somebody is reading a layer's figures
  fill(find('.body', card), items.length ? items.map(modelRow) : empty('No such model is served now'));
}
