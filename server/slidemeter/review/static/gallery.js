// The cells that drive the score. It is one stop for Tab, and arrows move within it.

import { get } from "./api.js";
import { button, fill, h, whenReleased } from "./dom.js";

export class Gallery {
  offset = 0;
  asked = 0;
  listed = [];
  cells = new Map();

  // `choose(ids, cell)` is told of each new selection, and of the cell to show if there is one.
  constructor(job, titles, selection, choose) {
    Object.assign(this, { job, titles, selection, choose, group: Object.keys(titles)[0] });
    this.bar = h("div.bar");
    const onkeydown = (event) => this.step(event);
    this.strip = h("div.strip", { role: "listbox", "aria-label": "Cells", "aria-multiselectable": true, onkeydown });
    this.element = h("section.gallery", { "aria-label": "Gallery" }, this.bar, this.strip);
  }

  async load(group = this.group, offset = this.offset) {
    const turn = ++this.asked;
    const { cells, total, page } = await get(`jobs/${this.job.id}/gallery/${group}`, { offset });
    await whenReleased();
    if (turn < this.asked) return;
    // It opens on the first group that has cells. The last is the rejected ones.
    const groups = Object.keys(this.titles).slice(0, -1);
    const following = groups[groups.indexOf(group) + 1];
    if (!total && following && !this.bar.firstChild) return this.load(following);
    if (offset && !cells.length) return this.load(group, 0);
    if (group !== this.group || offset !== this.offset) {
      this.strip.scrollLeft = 0;
      if (this.bar.firstChild) this.choose([]);
    }
    Object.assign(this, { group, offset });
    const tab = ([key, title]) => button(title, () => this.load(key, 0), { title, "aria-pressed": key === group });
    fill(
      this.bar,
      Object.entries(this.titles).map(tab),
      h("span.quiet.end", {}, total ? `${offset + 1}–${offset + cells.length} of ${total.toLocaleString("en")}` : ""),
      button("‹", () => this.load(group, offset - page), { "aria-label": "Previous", disabled: !offset }),
      button("›", () => this.load(group, offset + page), { "aria-label": "Next", disabled: offset + page >= total }),
    );
    const [hadFocus, place, scroll] = [this.strip.contains(document.activeElement), this.place, this.strip.scrollLeft];
    this.listed = cells;
    this.cells = new Map(cells.map((cell) => [cell.id, this.tile(cell)]));
    fill(this.strip, cells.length ? [...this.cells.values()] : h("p.quiet", {}, "None."));
    this.strip.scrollLeft = scroll;
    // The ring never rests on a cell other than the one that a key would change.
    if (hadFocus && this.place < 0) {
      const next = Math.min(place, cells.length - 1);
      if (this.selection.size) this.choose([]);
      else this.goTo(next);
      this.strip.children[next]?.focus();
    }
    // Cells that left the list have moved it along.
    if (hadFocus) this.strip.children[this.place]?.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.mark();
  }

  get place() {
    return [...this.strip.children].indexOf(document.activeElement);
  }

  goTo(place, event = {}) {
    const cell = this.listed[place];
    if (!cell) return;
    this.strip.children[place].focus();
    const from = event.shiftKey ? this.listed.findIndex(({ id }) => id === this.anchor) : -1;
    if (from >= 0) return this.choose(this.listed.slice(Math.min(from, place), Math.max(from, place) + 1).map(({ id }) => id), cell);
    this.anchor = cell.id;
    const ids = new Set(event.ctrlKey || event.metaKey ? this.selection : []);
    if (!ids.delete(cell.id)) ids.add(cell.id);
    this.choose([...ids], cell);
  }

  // On to the cell after the selected ones, if the keyboard is here.
  advance() {
    if (this.place < 0) return;
    const next = this.listed.findLastIndex(({ id }) => this.selection.has(id)) + 1;
    if (next < this.listed.length) this.goTo(next);
    else this.choose([]);
  }

  enter() {
    this.goTo(Math.max(this.listed.findIndex(({ id }) => this.selection.has(id)), 0));
  }

  tile(cell) {
    // The picture has the outline, so it is fetched again when that is redrawn.
    const src = `api/jobs/${this.job.id}/cells/${cell.id}.jpg?at=${cell.x},${cell.y}`;
    const known = this.cells.get(cell.id)?.firstChild;
    const picture = known?.getAttribute("src") === src ? known : h("img", { loading: "lazy", alt: "", src });
    const isRejected = cell.style === "rejected";
    const onclick = (event) => this.goTo(this.listed.findIndex(({ id }) => id === cell.id), event);
    const properties = { type: "button", role: "option", "data-key": cell.id, onclick };
    return h(isRejected ? "button.cell.rejected" : "button.cell", properties, picture, cell.class && h("span.class", {}, cell.class), isRejected ? "Rejected" : cell.caption);
  }

  mark() {
    const entry = Math.max(this.place, 0);
    [...this.cells].forEach(([id, tile], i) => {
      tile.setAttribute("aria-selected", this.selection.has(id));
      tile.tabIndex = i === entry ? 0 : -1;
    });
  }

  step(event) {
    const isChosen = event.target.getAttribute("aria-selected") === "true";
    const next = this.place + { ArrowLeft: -1, ArrowRight: isChosen ? 1 : 0 }[event.key];
    if (!this.listed[next]) return;
    event.preventDefault();
    this.goTo(next, { shiftKey: event.shiftKey });
  }
}
