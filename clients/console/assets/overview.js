// The front page: this broker's traffic and latency, the largest topics and the groups most behind.

import { chart } from './chart.js';
import { el, tile, update } from './dom.js';
import { bytes, compact, count, plural, seconds } from './format.js';
import { laggingGroups } from './groups.js';
import { onPulse } from './pulse.js';
import { largestTopics } from './topics.js';

export function overview(signal) {
  const tiles = el('div', { class: 'tiles' });
  onPulse(signal, broker => update(tiles,
    tile('Messages in', compact(broker.messages_in), `${bytes(broker.bytes_in)} since the start`),
    tile('Messages out', compact(broker.messages_out), `${bytes(broker.bytes_out)} since the start`),
    tile('Topics', count(broker.topics), plural(broker.partitions, 'partition') + ' here'),
    tile('Connections', count(broker.connections), broker.listen),
    tile('Disk free', bytes(broker.disk_free), `sync mode: ${broker.sync_mode}`),
    tile('Heap', bytes(broker.heap_bytes), `up ${broker.uptime}`),
  ));
  const latency = name => ({ series: { p99: name + '_p99', median: name + '_p50' }, format: seconds, least: 1e-3 });
  const pair = (...cards) => el('div', { class: 'pair' }, cards);
  return [
    tiles,
    pair(
      chart(signal, 'Messages a second', { series: { in: 'messages_in', out: 'messages_out' }, format: compact, least: 10 }),
      chart(signal, 'Bytes a second', { series: { in: 'bytes_in', out: 'bytes_out' }, format: bytes, least: 2048, base: 1024 })),
    pair(chart(signal, 'Publish to stored', latency('publish')), chart(signal, 'Fsync', latency('fsync'))),
    pair(largestTopics(signal), laggingGroups(signal)),
  ];
}
