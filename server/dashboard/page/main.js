// Keeps the page up to date. What it shows is wholly in the address after the '#', so a view can be shared.
import { failure, fill, find, make, name } from './dom.js';
import { showEvents } from './events.js';
import * as format from './format.js';
import { showLayers } from './layers.js';
import { showPower, showPowerFailure, watchPower } from './power.js';
import { showRequests } from './requests.js';
import { showShares } from './shares.js';
import { showSummary } from './summary.js';

const GROUPS = ['tenant', 'model', 'device'];
const DEFAULT_SINCE = '15m';
const [SHOWN_GROUPS, SHOWN_REQUESTS, SHOWN_EVENTS] = [6, 12, 200];
const [LEAST_PAUSE_MS, LONGEST_PAUSE_MS, PATIENCE_MS] = [5e3, 60e3, 30e3];
const LONGEST_WINDOW_MS = 12e3;

class Unreachable extends Error {}

const readView = () => ({ since: DEFAULT_SINCE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
const toQuery = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null));
const filtersOf = (view) => Object.fromEntries(GROUPS.map((key) => [key, view[key]]));
const ifRead = (reply) => (reply instanceof Error ? undefined : reply);

/** The zone is for a range such as "today". It is an offset, since the server may lack the zones' names. */
function periodOf({ since, until }) {
  const minutes = -new Date().getTimezoneOffset();
  const hoursAndMinutes = new Date(Math.abs(minutes) * 60e3).toISOString().slice(11, 16);
  return { since, until, tz: (minutes < 0 ? '-' : '+') + hoursAndMinutes };
}

function change(fields) {
  location.hash = toQuery({ ...readView(), ...fields });
}

const zoom = (since, until) => change({ since: `@${Math.floor(since / 1e3)}`, until: `@${Math.ceil(until / 1e3)}` });

/** Gives the reply, or an Error in its place. */
async function get(path, fields, signal) {
  try {
    // Not the page's own address, in which fetch would refuse a password.
    const address = new URL(`api/${path}?${toQuery(fields)}`, location.origin + location.pathname);
    const response = await fetch(address, { signal, cache: 'no-store' });
    const reply = await response.json().catch(() => null);
    if (response.ok && reply) return reply;
    return reply?.error ? new Error(reply.error) : new Unreachable(`it answered with status ${response.status}`);
  } catch {
    return new Unreachable(signal.aborted ? 'it took too long to answer' : 'the connection failed');
  }
}

const plans = new Map();

/** One model at a time, since the server queues only so many reports. A plan is large, and seldom changes. */
async function getLayers(models, view, signal) {
  const items = [];
  for (const model of models.filter((each) => !view.model || each.name === view.model)) {
    if (!model.plan) {
      items.push({ model });
      continue;
    }
    const version =
      JSON.stringify([view.budget, model.budget, model.plan, model.plans, model.exact_reason, !model.search]);
    const known = plans.get(model.name);
    const plan = known?.version === version ? known.plan
      : await get(`models/${encodeURIComponent(model.name)}/plan`, { budget: view.budget }, signal);
    if (ifRead(plan)) plans.set(model.name, { version, plan });
    const energy = !view.budget && await get('energy/layers', { ...periodOf(view), model: model.name }, signal);
    items.push({ model, plan, energy });
  }
  return items;
}

async function getAll(view, signal) {
  const report = (path, fields) => get(path, { ...periodOf(view), ...fields }, signal);
  const filters = filtersOf(view);
  const points = Math.min(Math.max(Math.round(find('#power').offsetWidth / 4), 60), 300);
  const [served, meters, power, events, requests, ...shares] = await Promise.all([
    get('models', {}, signal),
    report('energy/meters'),
    report('energy/power', { points }),
    report('energy/events', { last: SHOWN_EVENTS }),
    report('energy/requests', { ...filters, [view.order === 'top' ? 'top' : 'last']: SHOWN_REQUESTS }),
    ...GROUPS.map((by) => report('energy', { ...filters, [by]: null, by, top: SHOWN_GROUPS })),
  ]);
  const isFiltered = GROUPS.some((key) => view[key]);
  const usage = isFiltered ? await report('energy') : shares[0];
  const layers = served instanceof Error ? served : await getLayers(served.models, view, signal);
  return { served, meters, power, events, requests, shares, usage, layers };
}

function showOrFail(card, reply, show) {
  if (reply instanceof Error) fill(find(`${card} .body`), failure(reply));
  else show(reply);
}

/** By the server's clock, which the reader's may not agree with. */
function spanOf(power, view) {
  const [since, until] = [Date.parse(power.since), Date.parse(power.until)];
  return { since, until, settledUntil: view.until ? until : until - power.step_seconds * 1e3 - LONGEST_WINDOW_MS };
}

let span = null;

function show({ meters, power, events, requests, shares, usage, layers }, view) {
  span = ifRead(power) && spanOf(power, view);
  showSummary(ifRead(meters), ifRead(power), ifRead(usage));
  if (span) showPower(power, ifRead(events)?.rows ?? [], span);
  else showPowerFailure(power);
  showOrFail('#events', events, showEvents);
  GROUPS.forEach((key, index) => showOrFail(`#by-${key}`, shares[index], (report) =>
    showShares(key, report, view[key], (value) => change({ [key]: value }))));
  showOrFail('#models', layers, (items) => showLayers(items, view.budget));
  showOrFail('#requests', requests, showRequests);
}

function showSpanForm(isShown) {
  const form = find('#span');
  const local = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60e3).toISOString().slice(0, 19);
  form.hidden = !isShown;
  if (isShown && span) [form.since.value, form.until.value] = [local(span.since), local(span.until)];
}

function showControls(view) {
  const presets = [...document.querySelectorAll('[data-since]')];
  const preset = view.until ? null : presets.find((button) => button.dataset.since === view.since);
  for (const button of [...presets, find('#custom')]) button.ariaPressed = button === (preset ?? find('#custom'));
  for (const button of find('#orders').children) button.ariaPressed = button.dataset.order === (view.order ?? 'last');
  for (const button of find('#budgets').children) button.ariaPressed = button.value === (view.budget ?? '');
  showSpanForm(!preset);
  const chips = GROUPS.filter((key) => view[key]).map((key) =>
    make('button.plain', { title: 'Remove this filter', onclick: () => change({ [key]: null }) },
      key, name(view[key]), '×'));
  fill(find('#filters'), chips.length && [make('span.hint', null, 'Showing only'), chips]);
}

function showState(word, alert) {
  find('#state').textContent = word;
  find('#state').dataset.state = word;
  find('#alert').hidden = !alert;
  fill(find('#alert'), alert);
}

function findTrouble({ served, meters }) {
  if (meters instanceof Error) return meters.message;
  if (!served.models?.length || served.models.some((model) => model.ready)) return null;
  return `No model can take requests: ${(served.models.find((model) => model.plan) ?? served.models[0]).reason}`;
}

let underWay, timer, shown;

async function refresh() {
  clearTimeout(timer);
  underWay?.abort();
  const mine = (underWay = new AbortController());
  const [view, address, startedAt] = [readView(), location.hash, Date.now()];
  const isNewView = shown?.address !== address;
  document.body.ariaBusy = isNewView;
  timer = setTimeout(() => mine.abort(), PATIENCE_MS);
  const replies = await getAll(view, mine.signal);
  if (mine !== underWay) return;
  clearTimeout(timer);
  document.body.ariaBusy = false;

  const isOffline = replies.served instanceof Unreachable;
  const keepsOld = isOffline && !isNewView;
  document.body.classList.toggle('stale', keepsOld);
  if (isOffline) {
    const age = keepsOld ? ` These figures are from ${format.moment(shown.at)}.` : '';
    showState('Offline', `The server cannot be reached: ${replies.served.message}.${age} Trying again.`);
  } else {
    shown = { address, at: Date.now() };
    showState(view.until ? 'Fixed range' : 'Live', findTrouble(replies));
  }
  if (!keepsOld) show(replies, view);
  if (isNewView) showControls(view);
  // A long range changes slowly, and a slow report should not be asked for again at once.
  const pauseMs = isOffline ? 0 : Math.max((span?.until - span?.since) / 720 || 0, 10 * (Date.now() - startedAt));
  if (!document.hidden) timer = setTimeout(refresh, Math.min(Math.max(pauseMs, LEAST_PAUSE_MS), LONGEST_PAUSE_MS));
}

find('#ranges').addEventListener('click', ({ target }) => {
  if (target.dataset.since) change({ since: target.dataset.since, until: null });
  if (target.matches('button')) showSpanForm(target.id === 'custom');
});
find('#orders').addEventListener('click', ({ target }) => {
  if (target.dataset.order) change({ order: target.dataset.order });
});
find('#budgets').addEventListener('click', ({ target }) => {
  if (target.matches('button')) change({ budget: target.value || null });
});
find('#span').addEventListener('submit', (event) => {
  event.preventDefault();
  zoom(Date.parse(event.target.since.value), Date.parse(event.target.until.value));
});
find('#zone').textContent = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
watchPower(zoom);
addEventListener('hashchange', refresh);
document.addEventListener('visibilitychange', () => document.hidden || refresh());
showControls(readView());
refresh();
