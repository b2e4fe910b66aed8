// Numbers as people read them.

const whole = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export const count = n => whole.format(n);
export const compact = n => short.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, n)) / 10));
  return `${rounded.format(n / 1024 ** power)} ${units[power]}`;
}

export function seconds(s) {
  if (s === 0) return '0';
  if (s < 1e-3) return rounded.format(s * 1e6) + ' µs';
  return s < 1 ? rounded.format(s * 1e3) + ' ms' : rounded.format(s) + ' s';
}

export function duration(s) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => s >= 2 * size) ?? [1, 's'];
  return s < 1 ? seconds(s) : `${Math.floor(s / size)} ${unit}`;
}

export function ago(time) {
  const past = (Date.now() - Date.parse(time)) / 1000;
  return past < 2 ? 'just now' : duration(past) + ' ago';
}

// durationSeconds reads a duration as the broker writes it, such as 1h2m3.5s.
export function durationSeconds(text) {
  const units = { w: 604800, d: 86400, h: 3600, m: 60, s: 1, ms: 1e-3 };
  return [...text.matchAll(/([\d.]+)(\D+)/g)].reduce((sum, [, n, unit]) => sum + n * (units[unit] ?? 0), 0);
}
