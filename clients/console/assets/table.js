// A card that sorts, filters and pages its rows, so that it draws few however many there are.

import { poll } from './api.js';
import { bar, button, el, empty, problem, update } from './dom.js';
import { count } from './format.js';

const collator = new Intl.Collator('en', { numeric: true });

// A column has a title and a value by which it sorts. It may show something else, and be a number.
export const text = (title, value, show = value) => ({ title, value, show });
export const number = (title, value, format = count) => ({ title, value, show: row => format(value(row), row), number: true });

export class Table {
  #rows;
  #page = 0;

  constructor({ title, columns, whenEmpty, sortBy = columns[0].title, descending = false, pageSize = 50 }) {
    Object.assign(this, { columns, whenEmpty, descending, pageSize, sorted: columns.find(column => column.title === sortBy) });
    this.filter = el('input', { type: 'search', placeholder: 'Filter', 'aria-label': 'Filter ' + title, hidden: '', oninput: () => this.#turn(0) });
    this.headings = columns.map(column => el('th', { class: column.number && 'number' },
      el('button', { onclick: () => this.#sort(column) }, column.title)));
    this.body = el('tbody');
    this.grid = el('div', { class: 'scroll', hidden: '' }, el('table', {}, el('thead', {}, el('tr', {}, this.headings)), this.body));
    this.problems = el('div', { class: 'problems' });
    this.note = el('div', {}, empty('Loading…'));
    this.range = el('span', { class: 'soft' });
    this.back = button('Previous', () => this.#turn(this.#page - 1));
    this.forward = button('Next', () => this.#turn(this.#page + 1));
    this.foot = el('div', { class: 'bar foot', hidden: '' }, this.range, this.back, this.forward);
    this.node = el('section', { class: 'card' }, bar(title, this.filter), this.problems, this.grid, this.note, this.foot);
  }

  // follow keeps the rows those that load returns, and gives back the card.
  follow(signal, load) {
    poll(signal, 2000, async () => this.show(await load()), error => {
      update(this.problems, error && problem(error.message));
      if (!this.#rows) update(this.note);
    });
    return this.node;
  }

  show(rows) {
    this.#rows = rows;
    this.#draw();
  }

  #turn(page) {
    this.#page = page;
    this.#draw();
  }

  #sort(column) {
    this.descending = column === this.sorted ? !this.descending : Boolean(column.number);
    this.sorted = column;
    this.#turn(0);
  }

  #selected() {
    const wanted = this.filter.value.trim().toLowerCase();
    const searched = this.columns.filter((column, i) => i === 0 || !column.number);
    const compare = this.sorted.number ? (a, b) => a - b : collator.compare;
    const { value } = this.sorted, sign = this.descending ? -1 : 1;
    return this.#rows
      .filter(row => !wanted || searched.some(column => String(column.value(row)).toLowerCase().includes(wanted)))
      .sort((a, b) => sign * compare(value(a), value(b)));
  }

  #draw() {
    const rows = this.#selected(), last = Math.max(0, Math.ceil(rows.length / this.pageSize) - 1);
    this.#page = Math.min(this.#page, last);
    const start = this.#page * this.pageSize, shown = rows.slice(start, start + this.pageSize);
    update(this.body, shown.map(row => el('tr', {}, this.columns.map(column => el('td', { class: column.number && 'number' }, column.show(row))))));
    this.headings.forEach((heading, i) => {
      heading.ariaSort = this.columns[i] !== this.sorted ? null : this.descending ? 'descending' : 'ascending';
    });
    update(this.note, rows.length === 0 && (this.#rows.length ? empty('Nothing matches the filter.') : this.whenEmpty.cloneNode(true)));
    update(this.range, `${count(start + 1)}–${count(start + shown.length)} of ${count(rows.length)}`);
    this.grid.hidden = rows.length === 0;
    this.filter.hidden = this.#rows.length <= 10 && !this.filter.value;
    this.foot.hidden = last === 0;
    this.back.disabled = this.#page === 0;
    this.forward.disabled = this.#page === last;
  }
}
