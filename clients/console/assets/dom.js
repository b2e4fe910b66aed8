// The page's building blocks. A string only ever becomes a text node or an attribute's value.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(child => child !== undefined && child !== false));
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// update makes a node's children like those given, which it uses up. It leaves alone what is the same,
// so that a refresh keeps focus and selection.
export function update(node, ...children) {
  const next = [...el('div', {}, children).childNodes];
  next.forEach((child, i) => {
    const old = node.childNodes[i];
    if (!old) node.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) update(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (node.childNodes.length > next.length) node.lastChild.remove();
}

// path joins escaped parts, for a link or a call. A last part that is an object is the query.
export function path(...parts) {
  const query = typeof parts.at(-1) === 'object' ? '?' + new URLSearchParams(parts.pop()) : '';
  return parts.map(encodeURIComponent).join('/') + query;
}

export const link = (text, ...parts) => el('a', { href: '#/' + path(...parts), title: text }, text);
export const soft = text => el('span', { class: 'soft' }, text);
export const badge = (text, tone = '') => el('span', { class: 'badge ' + tone }, text);
export const problem = text => el('p', { class: 'problem' }, text);
export const button = (text, onclick) => el('button', { class: 'button', type: onclick ? 'button' : 'submit', onclick }, text);
export const bar = (title, ...tools) => el('div', { class: 'bar' }, el('h2', {}, title), tools);
export const empty = (text, command) => el('div', { class: 'empty' }, text, command && el('code', {}, command));
export const tile = (label, value, note) => el('div', { class: 'tile' }, label, el('b', {}, value), note);
