// Shows the page that the address names, and the broker's health above it.

import { badge, empty, problem, update } from './dom.js';
import { plural } from './format.js';
import { group, groups } from './groups.js';
import { overview } from './overview.js';
import { pulse, startPulse } from './pulse.js';
import { shards } from './shards.js';
import { deadLetters, topic, topics } from './topics.js';

// A page takes a signal that ends when it is left, the rest of the path and the query.
const pages = new Map([
  ['', overview], ['topics', topics], ['topics/*', topic], ['groups', groups], ['groups/*/*', group],
  ['dead', deadLetters], ['shards', shards],
]);

let leave = new AbortController();

function render(signal, address) {
  const url = new URL(address, location.origin);
  const [section, ...names] = url.pathname.slice(1).split('/').map(decodeURIComponent);
  for (const tab of document.querySelectorAll('nav a')) tab.ariaCurrent = tab.hash === '#/' + section ? 'page' : null;
  document.title = [names.at(-1) ?? section, 'imago'].filter(Boolean).join(' · ');
  const page = pages.get(section + '/*'.repeat(names.length));
  if (!page) throw new URIError();
  return page(signal, names, url.searchParams);
}

function route() {
  leave.abort();
  leave = new AbortController();
  const main = document.querySelector('main');
  try {
    main.replaceChildren(...render(leave.signal, '/' + location.hash.replace(/^[#/\\]*/, '')));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
    main.replaceChildren(empty('There is no such page. Choose one above.'));
  }
}

function showHealth() {
  const broker = pulse.latest, troubles = [];
  if (pulse.error) troubles.push(`${pulse.error.message} What is shown may be out of date.`);
  if (broker?.unready) troubles.push(`This broker is not ready: ${broker.unready}`);
  if (broker?.damaged) troubles.push(`Damaged data was met ${plural(broker.damaged, 'time')}. The broker's log names it, and imago check lists it.`);
  update(document.getElementById('alerts'), troubles.map(problem));
  update(document.getElementById('status'), [broker?.user, broker?.version].filter(Boolean).join(' · '),
    pulse.error ? badge('offline', 'bad') : broker.unready ? badge('not ready', 'bad') : badge('ready', 'good'));
}

pulse.addEventListener('change', showHealth);
addEventListener('hashchange', route);
startPulse();
route();
