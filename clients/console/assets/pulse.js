// The broker's counters, polled for as long as the page is open, and turned into rates and quantiles.

import { call, poll } from './api.js';

export const historySeconds = 300;

// A 'change' event follows each poll. latest is the last report, and error is why the last poll failed.
export const pulse = Object.assign(new EventTarget(), { latest: undefined, error: undefined, history: [] });

// quantile estimates from the growth of a cumulative histogram. It is undefined if nothing was observed.
function quantile(before, after, q) {
  const counts = after.map((bucket, i) => bucket.count - before[i].count);
  const rank = q * counts.at(-1);
  if (rank === 0) return undefined;
  const i = counts.findIndex(n => n >= rank);
  const [low, below] = i === 0 ? [0, 0] : [after[i - 1].le, counts[i - 1]];
  return low + (after[i].le - low) * (rank - below) / (counts[i] - below);
}

function between(before, after) {
  const point = { at: after.at }, elapsed = after.at - before.at;
  const counters = ['messages_in', 'messages_out', 'bytes_in', 'bytes_out'];
  if (elapsed > 20 || counters.some(name => after[name] < before[name])) return point; // a pause or a restart leaves a gap
  for (const name of counters) point[name] = (after[name] - before[name]) / elapsed;
  for (const name of ['publish', 'fsync']) {
    point[name + '_p50'] = quantile(before[name], after[name], 0.5);
    point[name + '_p99'] = quantile(before[name], after[name], 0.99);
  }
  return point;
}

export function startPulse() {
  const { signal } = new AbortController();
  poll(signal, 1000, async () => {
    const report = await call(signal, 'broker');
    if (report.at > pulse.latest?.at) pulse.history.push(between(pulse.latest, report));
    else pulse.history = []; // the broker has started again
    pulse.history = pulse.history.filter(point => point.at > report.at - historySeconds);
    pulse.latest = report;
  }, error => {
    pulse.error = error;
    pulse.dispatchEvent(new Event('change'));
  });
}

// onPulse calls draw now, if there is a report, and after each later one.
export function onPulse(signal, draw) {
  const drawLatest = () => pulse.latest && draw(pulse.latest, pulse.history);
  pulse.addEventListener('change', drawLatest, { signal });
  drawLatest();
}
