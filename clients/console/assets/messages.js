// The message browser. What it shows is set by the address, so a link leads to the same messages.

import { call } from './api.js';
import { bar, button, el, empty, path, problem, soft } from './dom.js';
import { bytes, count } from './format.js';

const pageSize = 50; // as many as the broker sends

const spaced = hex => hex.replace(/..(?!$)/g, '$& ');
const inline = shown => el('code', { class: shown.hex && 'hex' }, shown.hex ? spaced(shown.text) : shown.text);

function hexDump(hex) {
  return hex.match(/.{1,32}/g).map((line, i) => {
    const letters = line.replace(/../g, pair => pair >= '20' && pair < '7f' ? String.fromCharCode(parseInt(pair, 16)) : '.');
    return `${(16 * i).toString(16).padStart(4, '0')}  ${spaced(line).padEnd(47)}  ${letters}`;
  }).join('\n');
}

function message({ partition, offset, fields, payload }) {
  const field = name => fields.find(f => f.name === name);
  const preview = { ...payload, text: payload.text.slice(0, 240) };
  return el('details', { class: 'message' },
    el('summary', { class: 'columns' },
      el('span', {}, soft(partition + ' / '), String(offset)),
      soft(field('time').text.replace(/[TZ]/g, ' ')),
      field('key') ? inline(field('key')) : soft('–'),
      payload.size ? inline(preview) : soft('empty'),
      el('span', { class: 'number soft' }, bytes(payload.size))),
    el('dl', {}, fields.map(f => [el('dt', {}, f.name), el('dd', {}, inline(f), f.cut && soft(' (cut)'))])),
    payload.size > 0 && el('pre', { class: payload.hex && 'hex' }, payload.hex ? hexDump(payload.text) : payload.text),
    payload.cut && el('p', { class: 'soft' }, `This is the start of ${count(payload.size)} bytes. imago sub --raw prints them all.`));
}

function listing(messages) {
  const titles = ['Partition / offset', 'Time (UTC)', 'Key', 'Payload', 'Size'];
  const head = el('div', { class: 'columns head' }, titles.map(title => el('span', { class: title === 'Size' && 'number' }, title)));
  return [head, ...messages.map(message)];
}

function pageButton(text, enabled, go) {
  return Object.assign(button(text, go), { disabled: !enabled });
}

async function read(signal, topic, query, go) {
  const [report] = (await call(signal, 'topics', topic)).rows, all = report.partitions ?? [];
  const partition = query.get('partition') ?? (all.find(p => p.next > p.first) ?? all[0])?.partition ?? 0;
  const { first = 0, next: end = 0 } = all.find(p => p.partition === Number(partition)) ?? {};
  const newest = 10, from = query.get('from') || Math.max(first, end - newest);
  const { messages, next = 0 } = await call(signal, 'topics', topic, 'messages', partition, from);
  if (report.messages === 0 && messages.length === 0) return { partition, nodes: [empty('No messages. To publish one:', `imago pub ${topic} hello`)] };

  const start = messages[0]?.offset ?? next;
  const range = end > first ? `Partition ${partition} holds offsets ${count(first)} to ${count(end - 1)}` : `Partition ${partition} is empty`;
  const foot = el('div', { class: 'bar foot' }, soft(range),
    pageButton('Oldest', start > first, () => go({ partition, from: 'first' })),
    pageButton('Older', start > first, () => go({ partition, from: Math.max(first, start - pageSize) })),
    pageButton('Newer', next < end, () => go({ partition, from: next })),
    button('Newest', () => go({ partition })));
  return { partition, nodes: [...messages.length ? listing(messages) : [empty('No messages from there on.')], foot] };
}

async function find(signal, topic, query) {
  const { messages } = await call(signal, 'topics', topic, 'find', query);
  if (messages.length === 0) return { nodes: [empty('No stored message matches. A look-up is exact, letter case and spaces included.')] };
  const more = messages.length === pageSize && `These are the oldest ${pageSize}. For later ones, give a time in “since”.`;
  return { nodes: [...listing(messages), ...more ? [el('div', { class: 'bar foot' }, soft(more))] : []] };
}

export function browser(signal, topic, query) {
  const go = next => {
    const hash = '#/' + path('topics', topic, next);
    if (hash === location.hash) dispatchEvent(new Event('hashchange'));
    else location.hash = hash;
  };
  const form = (submit, ...fields) => el('form', { onsubmit: event => { event.preventDefault(); submit(); } }, fields);
  const input = (name, placeholder, attributes) =>
    el('input', { name, placeholder, 'aria-label': placeholder, value: query.get(name) ?? '', ...attributes });

  const by = query.has('id') ? 'id' : 'key';
  const partition = input('partition', 'Partition', { type: 'number', min: 0, required: '', value: query.get('partition') ?? 0 });
  const from = input('from', 'Offset, first or a time', { title: 'A time is written 2027-01-02T08:00:00Z', size: 22 });
  const kind = el('select', { 'aria-label': 'Look up by' }, ['key', 'id'].map(name => el('option', { selected: name === by && '' }, name)));
  const wanted = input(by, 'Exact key or id', { required: '' });
  const since = input('since', 'Since (optional)', { title: from.title, size: 16 });

  const results = el('div', { id: 'messages' }, empty('Loading…'));
  (query.has(by) ? find : read)(signal, topic, query, go).then(found => {
    partition.defaultValue = found.partition ?? 0;
    results.replaceChildren(...found.nodes);
  }, error => results.replaceChildren(problem(error.message)));

  return el('section', { class: 'card' }, bar('Messages'),
    el('div', { class: 'spread' },
      form(() => go({ partition: partition.value, from: from.value.trim() }), el('label', {}, 'Partition ', partition), from, button('Read')),
      form(() => go({ [kind.value]: wanted.value, since: since.value.trim() }), kind, wanted, since, button('Find'))),
    results);
}
