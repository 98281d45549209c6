// Power over time, stacked by what it went on. Time that no window covers is hatched, and never drawn as zero.
import { empty, failure, fill, find, make, swatch } from './dom.js';
import { describe, isTrouble } from './events.js';
import * as format from './format.js';

const PARTS = [['idle', 'Idle'], ['other', 'Other'], ['server', 'Server'], ['requests', 'Requests']];
const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const TOP_OPACITY = '8c'; // in hex, to follow a colour
const DAY_MS = 86400e3;
const LEAST_DRAG_PIXELS = 8;
const MOST_TIP_EVENTS = 4;

const card = find('#power');
const canvas = find('canvas', card);
const colour = (token) => getComputedStyle(card).getPropertyValue(`--${token}`).trim();

let chart;
let shown = { steps: [], events: [], stepMs: 0 };

/** On round times of the reader's own zone. */
function placeTicks(axis) {
  const leastMs = (axis.max - axis.min) / Math.max(2, axis.chart.width / 110);
  const apartMs = TICK_SECONDS.map((each) => each * 1e3).find((each) => each >= leastMs)
    ?? Math.ceil(leastMs / DAY_MS) * DAY_MS;
  const offsetMs = (time) => new Date(time).getTimezoneOffset() * 60e3;
  axis.ticks = [];
  for (let local = Math.ceil((axis.min - offsetMs(axis.min)) / apartMs) * apartMs; ; local += apartMs) {
    const value = local + offsetMs(local);
    if (!(value <= axis.max)) return;
    axis.ticks.push({ value, text: local % DAY_MS ? format.clock(value, apartMs < 60e3) : format.day(value) });
  }
}

/** The spans of the steps that have no figure, joined. The last may only be waiting for a window to close. */
function gaps() {
  const spans = [];
  for (const { start, watts } of shown.steps) {
    if (watts != null) continue;
    if (spans.at(-1)?.[1] === start) spans.at(-1)[1] += shown.stepMs;
    else spans.push([start, start + shown.stepMs]);
  }
  return spans.filter(([start]) => start < shown.settledUntil);
}

function drawGaps({ ctx, chartArea: area, scales }) {
  for (const span of gaps()) {
    const [left, right] = span.map((time) => scales.x.getPixelForValue(time));
    ctx.save();
    ctx.beginPath();
    ctx.rect(left, area.top, right - left, area.height);
    ctx.clip();
    ctx.beginPath();
    for (let x = Math.floor((left - area.height) / 8) * 8; x < right; x += 8) {
      ctx.moveTo(x, area.bottom);
      ctx.lineTo(x + area.height, area.top);
    }
    ctx.strokeStyle = colour('hatch');
    ctx.stroke();
    ctx.restore();
  }
}

/** Trouble last, so that nothing covers it. */
function drawEvents({ ctx, chartArea: area, scales }) {
  ctx.save();
  ctx.setLineDash([3, 3]);
  for (const event of [...shown.events].sort((a, b) => isTrouble(a) - isTrouble(b))) {
    const x = Math.round(scales.x.getPixelForValue(Date.parse(event.time))) + 0.5;
    ctx.strokeStyle = ctx.fillStyle = colour(isTrouble(event) ? 'bad' : 'muted');
    ctx.globalAlpha = isTrouble(event) ? 1 : 0.5;
    ctx.stroke(new Path2D(`M${x} ${area.top}V${area.bottom}`));
    ctx.globalAlpha = 1;
    ctx.fill(new Path2D(`M${x} ${area.top}l-4.5 -8h9z`));
  }
  ctx.restore();
}

/** Each step is a level from its start to its end, so that one between two gaps is still seen. */
function dataset([part], index) {
  const stacked = PARTS.slice(0, index + 1);
  const data = shown.steps.flatMap((step) => {
    const y = step.watts == null ? null : stacked.reduce((sum, [each]) => sum + step[`${each}_w`], 0);
    return [{ x: step.start, y }, { x: step.start + shown.stepMs - 1, y }];
  });
  const isTop = index === PARTS.length - 1;
  const backgroundColor = colour(part) + (isTop ? TOP_OPACITY : '');
  const border = { borderColor: colour(part), borderWidth: isTop ? 1.25 : 0 };
  return { data, fill: 'origin', backgroundColor, ...border, pointRadius: 0 };
}

function draw() {
  const ticks = { color: colour('muted'), font: { family: getComputedStyle(card).fontFamily, size: 12 } };
  const data = { datasets: PARTS.map(dataset) };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    events: [],
    layout: { padding: { top: 10 } },
    plugins: { legend: { display: false }, tooltip: { enabled: false } },
    scales: {
      x: {
        type: 'linear', min: shown.since, max: shown.until, afterBuildTicks: placeTicks,
        grid: { drawOnChartArea: false, borderColor: colour('line'), tickColor: colour('line'), tickLength: 5 },
        ticks: { ...ticks, maxRotation: 0, callback: (value, index, all) => all[index].text },
      },
      y: {
        min: 0, grid: { color: colour('line'), drawBorder: false, drawTicks: false },
        ticks: { ...ticks, padding: 8, maxTicksLimit: 6, callback: (watts) => `${format.brief(watts)} W` },
      },
    },
  };
  const plugins = [{ id: 'marks', beforeDatasetsDraw: drawGaps, afterDatasetsDraw: drawEvents }];
  if (chart) Object.assign(chart, { data, options }).update();
  else chart = new Chart(canvas, { type: 'line', data, options, plugins });
}

function timeAt(pointer) {
  return Math.min(Math.max(chart.scales.x.getValueForPixel(pointer.offsetX), shown.since), shown.until);
}

function showTip(pointer) {
  const tip = find('.tip', card);
  const time = timeAt(pointer);
  const step = shown.steps.findLast((each) => each.start <= time);
  tip.hidden = !step;
  if (!step) return;
  const line = (label, watts) => make('div.line', null, label, format.marked(format.power(watts), step));
  const near = shown.events.filter((event) =>
    Math.abs(chart.scales.x.getPixelForValue(Date.parse(event.time)) - pointer.offsetX) < LEAST_DRAG_PIXELS);
  fill(tip, make('div.hint', null, `${format.moment(step.start)}, for ${format.duration(shown.stepMs / 1e3)}`),
    step.watts == null ? 'Nothing recorded' : [
      PARTS.map(([part, label]) => line([swatch(`var(--${part})`), label], step[`${part}_w`])).reverse(),
      line(make('strong', null, 'Total'), step.watts),
    ],
    near.slice(0, MOST_TIP_EVENTS).map(describe),
    near.length > MOST_TIP_EVENTS && make('div.hint', null, `and ${near.length - MOST_TIP_EVENTS} more`));
  const fitsRight = pointer.offsetX + 14 + tip.offsetWidth < canvas.offsetWidth;
  tip.style.left = `${Math.max(0, fitsRight ? pointer.offsetX + 14 : pointer.offsetX - 14 - tip.offsetWidth)}px`;
}

/** Dragging across the chart calls `onZoom` with the two times. */
export function watchPower(onZoom) {
  const selection = find('.selection', card);
  let pressed = null;
  const release = () => {
    pressed = null;
    selection.hidden = find('.tip', card).hidden = true;
  };
  canvas.addEventListener('pointerdown', (pointer) => {
    if (pointer.button) return;
    pressed = { x: pointer.offsetX, time: timeAt(pointer) };
    canvas.setPointerCapture(pointer.pointerId);
    showTip(pointer);
  });
  canvas.addEventListener('pointermove', (pointer) => {
    showTip(pointer);
    selection.hidden = !pressed || Math.abs(pointer.offsetX - pressed.x) < LEAST_DRAG_PIXELS;
    if (selection.hidden) return;
    selection.style.left = `${Math.min(pointer.offsetX, pressed.x)}px`;
    selection.style.width = `${Math.abs(pointer.offsetX - pressed.x)}px`;
  });
  canvas.addEventListener('pointerup', (pointer) => {
    const times = !selection.hidden && [pressed.time, timeAt(pointer)].sort((a, b) => a - b);
    release();
    if (times && times[0] < times[1]) onZoom(...times);
  });
  canvas.addEventListener('pointerleave', release);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => chart && draw());
}

function showInstead(message) {
  canvas.classList.toggle('absent', Boolean(message));
  fill(find('.body', card), message);
  if (message) fill(find('.legend', card));
}

export const showPowerFailure = (error) => showInstead(failure(error));

/** `settledUntil` is the time after which windows may still be open. */
export function showPower(report, events, { since, until, settledUntil }) {
  const steps = report.rows.map((row) => ({ ...row, start: Date.parse(row.time) }));
  shown = { steps, events, since, until, settledUntil, stepMs: report.step_seconds * 1e3 };
  const known = steps.filter((step) => step.watts != null);
  if (!known.length) {
    showInstead(empty('No power recorded in this range', 'The server was not running, or has only just started.'));
    return;
  }
  showInstead(null);
  draw();
  fill(find('.legend', card),
    PARTS.map(([part, label]) => make('span', null, swatch(`var(--${part})`), label)).reverse(),
    gaps().length && make('span', null, make('i.swatch.gap'), 'Not recorded'),
    format.SOURCES.filter((source) => known.some(source.has)).map(({ word, sign }) =>
      make(`span.badge.${word}`, null, `${sign} ${word}`)));
}
