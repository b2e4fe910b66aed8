// The cluster's shards, and the brokers of each.

import { call } from './api.js';
import { badge, el, empty, problem, soft, update } from './dom.js';
import { count } from './format.js';
import { number, Table, text } from './table.js';

const stateTones = { serving: 'good', draining: 'warn', no_master: 'bad', stalled: 'bad' };

function copy({ broker }) {
  if (!broker) return '';
  if (!broker.address) return 'down';
  return broker.in_sync ? 'in sync' : 'catching up';
}

export function shards(signal) {
  const columns = [
    text('Shard', row => row.name),
    text('State', row => row.state, row => badge(row.state.replace('_', ' '), stateTones[row.state])),
    text('Broker', row => row.broker?.id ?? ''),
    text('Role', row => row.broker ? row.broker.master ? 'master' : 'replica' : ''),
    text('Address', row => row.broker?.address ?? ''),
    text('Copy', copy, row => row.broker && badge(copy(row), { down: 'bad', 'in sync': 'good' }[copy(row)] ?? 'warn')),
    number('Messages behind', row => row.behind ?? -1, n => n < 0 ? soft('–') : count(n)),
    number('Epoch', row => row.epoch), number('Minimum in sync', row => row.min_in_sync),
  ];
  const whenEmpty = empty('This broker is standalone. For shards and replicas, give its configuration a cluster section:',
    'cluster: {zookeeper: [127.0.0.1:2181], broker_id: 1}');
  const warnings = el('div', { class: 'problems' });
  return [warnings, new Table({ title: 'Shards and replicas', columns, whenEmpty }).follow(signal, async () => {
    const { cluster, replicas } = await call(signal, 'broker');
    const rows = cluster ? (await call(signal, 'shards')).rows : [];
    update(warnings, [...new Set(rows.flatMap(shard => shard.warnings ?? []))].map(warning => problem('Warning: ' + warning)));
    return rows.flatMap(shard => (shard.brokers?.length ? shard.brokers : [undefined])
      .map(broker => ({ ...shard, broker, behind: replicas?.[broker?.id] })));
  })];
}
