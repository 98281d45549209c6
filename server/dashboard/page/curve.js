// A model's predicted energy against its error: the plans that the search ran, the verified ones, and the budgets.
import { make } from './dom.js';
import * as format from './format.js';

const [WIDTH, HEIGHT] = [420, 196];
// Error is on a log scale, which has no zero, so exact plans stand apart at its left.
const [LEFT, ZERO, START, RIGHT, TOP, BOTTOM] = [54, 66, 92, 404, 18, 160];
const MOST_DECADES = 7;
const MOST_ERROR_TICKS = 5;

function errorAxis({ curve, plans, budgets }) {
  const kept = [...plans.flatMap((each) => [each.error, each.bound]), ...budgets.map((each) => each.budget_limit)];
  const logs = [...kept, ...curve.map((each) => each.error)].filter(Boolean).map(Math.log10);
  const high = Math.max(...logs) + 0.15;
  const least = Math.max(Math.min(...logs), high - MOST_DECADES);
  const low = Math.min(least, ...kept.filter(Boolean).map(Math.log10)) - 0.15;
  const ticks = [];
  for (let power = Math.ceil(low); power <= high; power += Math.ceil((high - low) / MOST_ERROR_TICKS))
    ticks.push(10 ** power);
  const at = (error) =>
    (error ? START + (Math.max(Math.log10(error) - low, 0) / (high - low)) * (RIGHT - START) : ZERO);
  return { at, ticks };
}

function energyAxis({ curve, plans, exact }) {
  const most = 1.05 * Math.max(...[exact, ...curve, ...plans].map((each) => each.joules)) || 1;
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= most / 4);
  const ticks = Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
  return { at: (joules) => BOTTOM - (joules / most) * (BOTTOM - TOP), ticks };
}

const line = (kind, x1, y1, x2, y2) => make(`line.${kind}`, { x1, y1, x2, y2 });
const label = (x, y, anchor, text) => make('text', { x, y, 'text-anchor': anchor }, text);

/** A name that would run into the one before it goes at the foot of its line. */
function budgetMarks(budgets, x) {
  let freeFrom = 0;
  return [...budgets].sort((a, b) => a.budget_limit - b.budget_limit).map(({ budget, budget_limit: limit }) => {
    const halfWidth = 2.7 * budget.length;
    const fits = x.at(limit) - halfWidth >= freeFrom;
    if (fits) freeFrom = x.at(limit) + halfWidth;
    return make('g.budget', null, make('title', null, `${budget}: up to ${format.error(limit)}`),
      line('limit', x.at(limit), TOP - 3, x.at(limit), BOTTOM),
      label(x.at(limit), fits ? TOP - 7 : BOTTOM - 4, 'middle', budget));
  });
}

/** Its joules, as a share of f32's. */
export const saving = (point, exact) => `${format.percent(point.joules, exact.joules)} of f32's energy`;

function dot(kind, point, plan, x, y) {
  const verified = point.bound == null ? '' : `, bound ${format.error(point.bound)}`;
  const words = `${point.id}: error ${format.error(point.error)}${verified}\n`
    + `Predicted: ${format.scaled(point.joules, 'J')} in ${format.duration(point.seconds)}, `
    + saving(point, plan.exact);
  const [cx, cy] = [x.at(point.error), y.at(point.joules)];
  const isShown = kind === 'exact' ? !plan.plans.some((each) => each.id === plan.plan) : point.id === plan.plan;
  return make(`g.${kind}`, null, make('title', null, words),
    point.bound && make('path', { d: `M${cx} ${cy}H${x.at(point.bound)}m0 -3.5v7` }),
    isShown && make('circle.ring', { cx, cy, r: 7.5 }),
    make('circle', { cx, cy, r: kind === 'tried' ? 3 : 4 }));
}

/** For a reply of the plan route that has an `exact` cost. */
export function curveOf(plan) {
  const [x, y] = [errorAxis(plan), energyAxis(plan)];
  const verified = plan.plans.filter((each) => each.bound != null);
  const tried = plan.curve.filter((each) => each.error != null && !verified.some(({ id }) => id === each.id));
  const brokenCount = plan.curve.filter((each) => each.error == null).length;
  const exactY = y.at(plan.exact.joules);
  const picture = make('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: 'img', 'aria-label': 'Energy against error' },
    y.ticks.map((joules) => [line('grid', LEFT, y.at(joules), RIGHT, y.at(joules)),
      label(LEFT - 6, y.at(joules) + 4, 'end', format.scaled(joules, 'J'))]),
    [0, ...x.ticks].map((error) => [line('grid', x.at(error), BOTTOM, x.at(error), BOTTOM + 4),
      label(x.at(error), BOTTOM + 16, 'middle', format.error(error))]),
    label((START + RIGHT) / 2, HEIGHT - 4, 'middle', format.MEASURES[plan.measure]),
    budgetMarks(plan.budgets, x),
    line('reference', ZERO, exactY, RIGHT, exactY), label(ZERO + 10, exactY + 14, 'start', 'f32'),
    tried.map((each) => dot('tried', each, plan, x, y)),
    dot('exact', { id: 'f32', error: 0, ...plan.exact }, plan, x, y),
    verified.map((each) => dot('verified', each, plan, x, y)));
  return make('figure.curve', null,
    make('figcaption.hint', null, format.predicted('Predicted energy of a typical request', plan)), picture,
    make('div.key.hint', null, verified.length && make('span.verified', null, 'verified, with its bound'),
      tried.length && make('span', null, 'tried'), brokenCount && `${brokenCount} gave no finite error`));
}
