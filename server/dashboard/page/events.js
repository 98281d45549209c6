// What happened to the server: the list beside the power chart.
import { empty, fill, find, make, name } from './dom.js';
import * as format from './format.js';

export const isTrouble = (event) => /crash|fail|fault|gap|down|drift|taken/.test(event.kind);

const subjectOf = (event) => event.model ?? event.device ?? event.tenant;

/** Without the subject, which the line above it names. */
function detailOf(event) {
  const start = [' ', ': '].map((end) => subjectOf(event) + end).find((each) => event.detail?.startsWith(each));
  return start ? event.detail.slice(start.length) : event.detail;
}

export function describe(event) {
  const subject = subjectOf(event);
  return make(`span.event${isTrouble(event) ? '.trouble' : ''}`, null,
    make('strong', null, event.kind.replaceAll('_', ' ')), subject && name(subject));
}

export function showEvents({ rows, more_rows: moreCount }) {
  const items = rows.map((event) =>
    make('li', null, describe(event), make('time.hint', { datetime: event.time }, format.moment(event.time)),
      make('p.hint', { title: event.detail }, detailOf(event))));
  if (moreCount !== 0) items.push(make('li.hint', null, 'Earlier ones are not shown.'));
  fill(find('#events .body'), rows.length ? make('ol', null, items)
    : empty('No events', 'Restarts, loads, plan changes and faults are listed here.'));
}
