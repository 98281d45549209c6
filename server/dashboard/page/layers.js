// Each model's layers in running order: a bar in its precision's colour, over a strip in its device's.
import { alternativesOf, budgetsOf, chosenIn, describePlan, isPlacedAlike, showSearch } from './choices.js';
import { curveOf } from './curve.js';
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

const decodesApart = (layer) => layer.decode && !isPlacedAlike(layer, layer.decode);

/** A layer that decodes otherwise than it reads prompts is drawn in two halves. */
const inPhases = (layer, colourOf) => (!decodesApart(layer) ? colourOf(layer)
  : `linear-gradient(90deg, ${colourOf(layer)} 50%, ${colourOf(layer.decode)} 0)`);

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

/** Like the ledger's rows, for a plan that may never have run. */
const predictedRows = ({ layers, energy_sources: sources }) => layers.map((layer) => {
  const uj = 1e6 * ((chosenIn(layer)?.joules ?? 0) + (chosenIn(layer.decode)?.joules ?? 0));
  const from = (source) => (sources.includes(source) ? uj : 0);
  return { layer: layer.name, energy_uj: uj, modelled_uj: from('model'), simulated_uj: from('simulated') };
});

const describeEnergy = (used, totalUj) =>
  [format.marked(format.energy(used.energy_uj), used), ` (${format.percent(used.energy_uj, totalUj)})`];

function describeLayer(layer, used, totalUj) {
  return [name(layer.name), make('span', null,
    `${layer.operation} · ${layer.split ?? layer.device} · ${layer.precision}`,
    decodesApart(layer) && `, decoding on ${layer.decode.device} in ${layer.decode.precision}`,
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
function layerMap(plan, energy) {
  const { layers } = plan;
  const energyRows = energy ? energy.rows : predictedRows(plan);
  const sums = sumByLayer(energyRows ?? []);
  const energyOf = (layer) => sums.get(layer.name)?.energy_uj ?? 0;
  const totalUj = [...sums.values()].reduce((sum, each) => sum + each.energy_uj, 0);
  const ranked = [...layers].sort((a, b) => energyOf(b) - energyOf(a));
  const [mostUj, nextUj] = ranked.slice(0, 2).map(energyOf);
  // A language model's head would flatten all the rest, so such a bar is drawn broken.
  const fullUj = nextUj && mostUj > OUTLIER_RATIO * nextUj ? 1.4 * nextUj : mostUj;
  const unused = !energy ? 'no prediction' : energyRows ? 'no energy in this range' : 'its energy could not be read';
  const overview = () => make('span', null,
    `${format.counted(layers.length, 'layer')} · `,
    `${tally(layers, 'device', 'on')} · ${tally(layers, 'precision', 'in')} · `,
    layers.some(decodesApart) && `decoding ${tally(layers.map((each) => each.decode ?? each), 'precision', 'in')} · `,
    !mostUj ? unused
      : [energy ? 'most in ' : 'most predicted in ', make('bdi', null, ranked[0].name), ': ',
        describeEnergy(sums.get(ranked[0].name), totalUj)]);
  const caption = make('div.caption.hint', null, overview());
  const details = plan.exact && make('div.details', null, budgetsOf(plan));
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
    if (details) fill(details, at < 0 ? budgetsOf(plan) : alternativesOf(layers[at], plan));
    map.setAttribute('aria-valuetext', caption.innerText);
  };
  const follow = (pointer) => {
    const box = map.getBoundingClientRect();
    point(Math.floor(((pointer.clientX - box.left) / box.width) * layers.length));
  };
  const map = make(`div.map${mostUj ? '' : '.flat'}${layers.length > MOST_SPACED_LAYERS ? '.dense' : ''}`, {
    role: 'slider', tabindex: 0, 'aria-label': `Layers of ${plan.model}`, 'data-key': plan.model,
    style: { '--count': layers.length },
    onpointerdown: follow,
    onpointermove: follow,
    onpointerleave: (pointer) => pointer.pointerType === 'mouse' && point(null),
    onblur: () => point(null),
    onkeydown: ({ key }) => /^Arrow(Left|Right)$/.test(key) && point(at + (key === 'ArrowLeft' ? -1 : 1)),
  }, cells);
  return [map, caption, details];
}

function picture({ model, plan, energy }) {
  if (!model.plan) return null;
  if (plan instanceof Error) return failure(plan);
  if (!plan.layers.length) return make('div.hint', null, 'It has no matrix products, and so no layers to place.');
  return layerMap(plan, energy);
}

function modelRow(each) {
  const { model } = each;
  const plan = each.plan?.layers ? each.plan : model;
  const hasCurve = plan.exact && plan.budgets.length;
  return make(hasCurve ? 'article.model.planned' : 'article.model', null,
    make('div.about', null, make('h3', null, name(model.name)),
      model.plan && [make('div.hint', null, `${model.task} · ${plan.plan}`), describePlan(plan)],
      model.ready && !model.loaded && make('div.hint', null, 'loads on demand'),
      model.running + model.waiting && make('div.hint', null, `${model.running} running, ${model.waiting} waiting`),
      model.search && showSearch(model.search)),
    make('div', null, !model.ready && make('p.refusal', null, `Not ready: ${model.reason}`), picture(each)),
    hasCurve && curveOf(plan));
}

/** Each item has the `model`, its `plan` and its layers' `energy`; either of the last two may be an Error.
 * With no `energy`, the predicted one is drawn. */
export function showLayers(items, budget) {
  const hasPlans = items.some((each) => each.plan?.exact);
  find('#budgets').hidden = !hasPlans && !budget;
  fill(find('header .hint', card), `Layers in running order; height is ${budget ? 'predicted ' : ''}energy`,
    !hasPlans && items.every((each) => each.model.budget === 'exact' && !each.model.search)
      && '. Serve with --budget for cheaper plans and their curves');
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
