// A live chart of two series of the pulse's history.

import { bar, el, svg, update } from './dom.js';
import { historySeconds, onPulse } from './pulse.js';

const height = 150, top = 8, bottom = height - 26, left = 68, margin = 16;
const tones = ['first', 'second'];

// ceiling is a round number, with a round half, that is at least value.
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  return unit * [1, 2, 3, 4, 6, 8, 10, 20, 40, 60, 100, 200, 400, 600, 800, 1024].find(step => step * unit >= value);
}

// runs splits the points where the series has no value.
function runs(points, key) {
  const all = [[]];
  for (const point of points) {
    if (point[key] === undefined) all.push([]);
    else all.at(-1).push(point);
  }
  return all.filter(run => run.length > 0);
}

function plot(width, points, { series, format, least, base = 10 }) {
  const now = points.at(-1)?.at ?? 0, known = now - (points[0]?.at ?? 0);
  const span = Math.min(historySeconds, 30 * Math.max(1, Math.ceil(known / 30)));
  const keys = Object.values(series), right = width - margin;
  const most = ceiling(Math.max(least, ...points.flatMap(point => keys.map(key => point[key] ?? 0))), base);
  const x = at => (right - (right - left) * (now - at) / span).toFixed(1);
  const y = value => (bottom - (bottom - top) * value / most).toFixed(1);
  const grid = [0, most / 2, most].map(value => [
    svg('line', { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg('text', { x: left - 8, y: y(value), dy: 4, 'text-anchor': 'end' }, format(value)),
  ]);
  const times = [[span, 'start'], [span / 2, 'middle'], [0, 'end']].map(([past, anchor]) =>
    svg('text', { x: x(now - past), y: height - 9, 'text-anchor': anchor }, past ? `${past} s ago` : 'now'));
  const curves = keys.map((key, i) => svg('g', { class: tones[i] }, runs(points, key).map(run => {
    const line = 'M' + run.map(point => `${x(point.at)} ${y(point[key])}`).join('L') + 'h0';
    return [svg('path', { class: 'area', d: `${line}V${bottom}H${x(run[0].at)}z` }), svg('path', { class: 'curve', d: line })];
  })));
  return [...grid, times, curves];
}

// chart takes series, a map of labels to keys of the history; least, the lowest top of the scale; and
// base, the step between format's units.
export function chart(signal, title, options) {
  const legends = Object.keys(options.series).map(() => el('span', { class: 'legend' }));
  const area = svg('svg', { class: 'plot', role: 'img', 'aria-label': title });
  let points = [];
  const draw = () => {
    Object.entries(options.series).forEach(([label, key], i) => {
      const value = points.at(-1)?.[key];
      update(legends[i], el('i', { class: tones[i] }), label + ' ', el('b', {}, value === undefined ? '–' : options.format(value)));
    });
    if (area.clientWidth > 0) area.replaceChildren(...plot(area.clientWidth, points, options).flat());
  };
  onPulse(signal, (_, history) => {
    points = history;
    draw();
  });
  const resized = new ResizeObserver(draw);
  resized.observe(area);
  signal.addEventListener('abort', () => resized.disconnect());
  return el('section', { class: 'card' }, bar(title, legends), area);
}
