// The lists of topics and of dead letters, and one topic's page.

import { call } from './api.js';
import { el, empty, link, soft, tile, update } from './dom.js';
import { ago, bytes, count, plural } from './format.js';
import { groupTable } from './groups.js';
import { browser } from './messages.js';
import { number, Table, text } from './table.js';

const name = text('Topic', topic => topic.name, topic => link(topic.name, 'topics', topic.name));
const partitions = number('Partitions', topic => topic.partition_count);
const messages = number('Messages', topic => topic.messages);
const size = number('Size', topic => topic.bytes, bytes);
const noTopics = () => empty('No topics yet, or none that you may see. Publishing makes one:', 'imago pub orders hello');

const isDead = topic => topic.name.endsWith('.dead');
const list = (signal, keep) => async () => (await call(signal, 'topics')).rows.filter(keep);

function retention({ settings: { retention } }) {
  const limits = [parseFloat(retention.age) > 0 && retention.age, retention.bytes > 0 && bytes(retention.bytes)].filter(Boolean);
  return limits.join(' or ') || 'forever';
}

export function largestTopics(signal) {
  const columns = [name, partitions, messages, size];
  return new Table({ title: 'Largest topics', columns, sortBy: 'Size', descending: true, pageSize: 5, whenEmpty: noTopics() })
    .follow(signal, list(signal, topic => !isDead(topic)));
}

export function topics(signal) {
  const columns = [name, text('Retention', retention), partitions, messages, size, number('Delayed', topic => topic.delayed)];
  return [new Table({ title: 'Topics', columns, whenEmpty: noTopics() }).follow(signal, list(signal, topic => !isDead(topic)))];
}

export function deadLetters(signal) {
  const origin = dead => dead.name.match(/^(.*)\.([^.]*)\.dead$/).slice(1);
  const columns = [
    { ...name, title: 'Dead letters' },
    text('From topic', dead => origin(dead)[0], dead => link(origin(dead)[0], 'topics', origin(dead)[0])),
    text('Group', dead => origin(dead)[1], dead => link(origin(dead)[1], 'groups', ...origin(dead))),
    messages, size,
  ];
  const whenEmpty = empty('No dead letters. A message comes here once a group has used up its attempts on it.');
  return [new Table({ title: 'Dead letters', columns, sortBy: 'Messages', descending: true, whenEmpty })
    .follow(signal, list(signal, dead => isDead(dead) && dead.messages > 0))];
}

export function topic(signal, [topicName], query) {
  const tiles = el('div', { class: 'tiles' });
  const columns = [
    text('Partition', p => p.partition, p => link(String(p.partition), 'topics', topicName, { partition: p.partition })),
    text('Shard', p => p.shard ?? '', p => p.shard ?? soft('–')),
    number('First offset', p => p.first), number('Next offset', p => p.next), number('Messages', p => p.next - p.first),
    number('Segments', p => p.segments), size,
    number('Last message', p => Date.parse(p.last_time) || 0, (at, p) => at ? ago(p.last_time) : soft('never')),
  ];
  const table = new Table({ title: 'Partitions', columns, pageSize: 10, whenEmpty: empty('No shard has reported a partition.') });
  const load = async () => {
    const [report] = (await call(signal, 'topics', topicName)).rows, { settings } = report;
    update(tiles,
      tile('Messages', count(report.messages), `${count(report.delayed)} delayed`),
      tile('Size', bytes(report.bytes), `segments of ${bytes(settings.segment)}`),
      tile('Partitions', count(report.partition_count), `keys spread over ${count(report.keyed_count)}`),
      tile('Retention', retention(report), `then ${settings.retention.then}`),
      tile('Dedupe window', settings.dedupe_window, plural(settings.max_attempts, 'attempt') + ' a message'));
    return report.partitions ?? [];
  };
  return [
    el('h1', {}, link('Topics', 'topics'), soft(' / '), topicName),
    tiles, browser(signal, topicName, query), table.follow(signal, load), groupTable(signal, topicName),
  ];
}
