// Calls to the broker, once or again and again.

import { path } from './dom.js';

export async function call(signal, ...parts) {
  // The location, unlike the document's address, has no user:password, which fetch refuses.
  const url = new URL('api/' + path(...parts), location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(30_000)]) }).catch(() => {
    throw new Error('The broker does not answer.');
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// poll repeats work until the signal ends it, and tells report of each outcome: an error, or nothing.
// It rests while the page is hidden, and for longer after slow work, so a large broker is asked less.
export async function poll(signal, interval, work, report) {
  while (!signal.aborted) {
    const started = performance.now();
    await work().then(() => report(), error => signal.aborted || report(error));
    const rest = Math.min(15_000, Math.max(interval, 4 * (performance.now() - started)));
    await new Promise(resolve => setTimeout(resolve, rest));
    if (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, { once: true }));
  }
}
