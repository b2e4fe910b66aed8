// The list of consumer groups, and one group's page.

import { call } from './api.js';
import { badge, el, empty, link, soft, tile, update } from './dom.js';
import { count, duration, durationSeconds } from './format.js';
import { number, Table, text } from './table.js';

const redriven = 65536; // added to the number of a partition of dead letters that a group reads again

const name = text('Group', group => group.name, group => link(group.name, 'groups', group.topic, group.name));
const topic = text('Topic', group => group.topic, group => link(group.topic, 'topics', group.topic));
const members = number('Members', group => group.members.length, (n, group) => n === 0 && group.lag > 0 ? badge('none', 'warn') : count(n));
const lag = number('Lag', row => row.lag);
const oldest = number('Oldest', row => durationSeconds(row.lag_time), (s, row) => row.lag ? duration(s) : soft('–'));
const inFlight = number('In flight', row => row.in_flight);
const retrying = number('Retrying', row => row.retrying);
const deadTopic = group => `${group.topic}.${group.name}.dead`;
const deadLetters = group => group.dead_letters ? link(count(group.dead_letters), 'topics', deadTopic(group)) : '0';

const noGroups = (topicName = 'orders') => empty('No groups yet. Consuming under a name makes one:', `imago sub ${topicName} --group billing`);
const list = (signal, ...parts) => async () => (await call(signal, ...parts)).rows;
const byLag = { sortBy: 'Lag', descending: true };

export function laggingGroups(signal) {
  return new Table({ title: 'Groups most behind', columns: [name, topic, members, lag], ...byLag, pageSize: 5, whenEmpty: noGroups() })
    .follow(signal, list(signal, 'groups'));
}

// groupTable lists the groups of one topic, or of all.
export function groupTable(signal, topicName) {
  const columns = [
    name, !topicName && topic, text('Mode', group => group.mode), members, lag, oldest, inFlight, retrying,
    number('Dead letters', group => group.dead_letters, (_, group) => deadLetters(group)),
  ].filter(Boolean);
  return new Table({ title: 'Groups', columns, ...byLag, whenEmpty: noGroups(topicName) })
    .follow(signal, topicName ? list(signal, 'topics', topicName, 'groups') : list(signal, 'groups'));
}

export const groups = signal => [groupTable(signal)];

export function group(signal, [topicName, groupName]) {
  const tiles = el('div', { class: 'tiles' });
  const memberTable = new Table({
    title: 'Members', pageSize: 10,
    columns: [text('Member', member => member.name), text('Lease', member => member.lease), inFlight],
    whenEmpty: empty('Nobody is consuming. To join:', `imago sub ${topicName} --group ${groupName}`),
  });
  const isRedriven = cursor => cursor.partition >= redriven;
  const place = cursor => link(count(cursor.offset), 'topics', isRedriven(cursor) ? deadTopic({ topic: topicName, name: groupName }) : topicName,
    { partition: cursor.partition % redriven, from: cursor.offset });
  const columns = [
    text('Partition', cursor => cursor.partition, cursor => cursor.partition % redriven + (isRedriven(cursor) ? ' (redriven)' : '')),
    text('Member', cursor => cursor.member ?? '', cursor => cursor.member ?? soft('–')),
    number('Offset', cursor => cursor.offset, (_, cursor) => place(cursor)), number('End', cursor => cursor.end),
    lag, oldest, inFlight, retrying,
  ];
  const cursors = new Table({ title: 'Cursors', columns, whenEmpty: empty('No cursors yet. They appear when a member joins.') });
  const load = async () => {
    const [report] = (await call(signal, 'topics', topicName, 'groups', groupName)).rows;
    const filter = [report.tag && 'tag=' + report.tag, report.where && 'where=' + report.where].filter(Boolean).join(' ');
    update(tiles,
      tile('Lag', count(report.lag), report.lag ? `the oldest is ${duration(durationSeconds(report.lag_time))} old` : 'caught up'),
      tile('In flight', count(report.in_flight), `${count(report.retrying)} awaiting a retry`),
      tile('Dead letters', deadLetters(report), 'out of attempts'),
      tile('Expired', count(report.expired), 'lost to retention'),
      tile('Mode', report.mode, filter || 'no filter'));
    memberTable.show(report.members);
    memberTable.node.hidden = false;
    return report.cursors ?? [];
  };
  memberTable.node.hidden = true;
  return [
    el('h1', {}, link(topicName, 'topics', topicName), soft(' / '), groupName),
    tiles, memberTable.node, cursors.follow(signal, load),
  ];
}
