// Why a model runs as it does: its budget, its search, and the ways that a layer could have been placed.
import { saving } from './curve.js';
import { make } from './dom.js';
import * as format from './format.js';

export const isPlacedAlike = (one, other) => one.device === other.device && one.precision === other.precision;

/** What the search predicted for the placement that a phase of a layer has. */
export const chosenIn = (phase) => phase?.alternatives.find((each) => isPlacedAlike(each, phase));

export const showSearch = ({ stage, progress }) => make('div.search.hint', null, `Searching for plans: ${stage}`,
  make('progress', { value: progress || null, 'aria-label': 'Progress of this stage' }));

/** For a reply of either route. */
export function describePlan(plan) {
  if (!plan.budget) return make('div.hint', null, 'pinned by flags; error not measured');
  const verified = plan.plans.find((each) => each.id === plan.plan);
  return [
    make('div.hint', null, `budget ${plan.budget}`,
      plan.budget_limit && Number.isNaN(Number(plan.budget)) && `: up to ${format.error(plan.budget_limit)}`),
    plan.plan_bound && make('div.hint', { title: format.MEASURES[plan.measure] },
      `error ${format.error(plan.plan_error)}, bound ${format.error(plan.plan_bound)}`),
    verified && plan.exact
      && make('div.hint', null, format.predicted(`${saving(verified, plan.exact)}, predicted`, plan)),
    verified && !verified.built && make('div.hint', null, 'built when a request first asks'),
    plan.exact_reason && !plan.search && make('div.exactness', null, `Stays exact: ${plan.exact_reason}`),
  ];
}

function describeError({ error, group }) {
  if (error == null) return group ? 'not finite' : 'not measured';
  return [format.error(error), group > 1 && make('span.hint', null, ` (share of ${group})`)];
}

const describeCost = ({ joules, seconds }, plan) =>
  [format.predicted(format.scaled(joules, 'J'), plan), ` · ${format.duration(seconds)}`];

function costCell(phase, placement, plan) {
  const found = phase.alternatives.find((each) => isPlacedAlike(each, placement));
  return make(isPlacedAlike(phase, placement) ? 'td.chosen' : 'td', null, !found ? '–'
    : [describeCost(found, plan), ` · ${found.bound_by}`]);
}

/** A row for each placement, with the chosen one marked in each phase. */
export function alternativesOf(layer, plan) {
  const phases = layer.decode ? [['Prompt, predicted', layer], ['Decoding, predicted', layer.decode]]
    : [['Predicted cost, and what bounds it', layer]];
  const placements = phases.flatMap(([, phase]) => phase.alternatives)
    .filter((each, index, all) => index === all.findIndex((other) => isPlacedAlike(each, other)));
  if (!placements.length) return make('div.hint', null, 'No other placement of this layer was weighed.');
  return make('table', null,
    make('tr', null, make('th', null, 'Placement'), make('th', null, 'Error, alone'),
      phases.map(([words]) => make('th', null, words))),
    placements.map((each) => make('tr', null, make('td', null, `${each.device} · ${each.precision}`),
      make('td', null, describeError(each)), phases.map(([, phase]) => costCell(phase, each, plan)))));
}

/** Each budget's plan, in place of the alternatives while no layer is pointed at. */
export function budgetsOf(plan) {
  const rows = plan.budgets.map((each) => {
    const verified = plan.plans.find(({ id }) => id === each.plan);
    const reason = each.exact_reason ? `stays exact: ${each.exact_reason}` : each.plan;
    const figures = verified
      && [each.plan, `${format.error(verified.error)} / ${format.error(verified.bound)}`, describeCost(verified, plan)];
    return make('tr', null, make(each.budget_limit === plan.budget_limit ? 'td.chosen' : 'td', null, each.budget),
      figures ? figures.map((figure) => make('td', null, figure)) : make('td.reason', { colspan: 3 }, reason));
  });
  return make('table', null,
    make('tr', null, ['Budget', 'Plan', 'Error / bound', 'Predicted'].map((word) => make('th', null, word))), rows);
}
