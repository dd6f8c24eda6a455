// A result under review: its tools, its keys, and each change.

import { get, post } from "./api.js";
import { ask, button, fill, h, tell } from "./dom.js";
import { Gallery } from "./gallery.js";
import { resultPanel, supersededPanel } from "./panel.js";
import { Pointing } from "./pointing.js";
import { Viewer } from "./viewer.js";

const TOOLS = { move: "Move", select: "Select many", include: "Include", exclude: "Exclude" };
const SHORTCUTS = [
  ["Arrows, + and −", "Pan and zoom; in the gallery, go from cell to cell"],
  ["H", "The whole slide"],
  ["Space", "Pick the cell at the centre, or put a corner there. With Shift, add to the selection"],
  ["S, I, X", "Draw round cells to select, an area to include, or one to exclude"],
  ["Enter, Escape", "Close the outline, or give it up"],
  ["R, B", "Reject the selected cells, or bring them back"],
  ["Digits", "Give them that grade, if the assay has grades"],
  ["U", "Undo the last edit, or the last corner"],
  ["O, A", "Show or hide the overlay, or the artefacts"],
  ["V, G", "Go to the viewer, or to the gallery"],
];

export class Review {
  selection = new Set();
  queue = Promise.resolve();

  constructor(body, job, session, signal, refresh) {
    Object.assign(this, { body, job, session, signal, refresh });
  }

  // Takes up what other reviewers have done.
  follow(job) {
    this.job = job;
    return this.inTurn(async () => {
      if (this.state && job.revision <= this.state.revision) return;
      const state = await get(`jobs/${job.id}/review`, {}, this.signal);
      const [last] = state.history;
      if (this.state) tell(`${last.reviewer} has changed this result. ${last.summary}.`);
      else this.build(state);
      this.show(state);
    });
  }

  // One at a time, so that quick keys neither get lost nor clash with each other.
  inTurn(work) {
    const done = this.queue.then(work);
    this.queue = done.catch(() => {});
    return done;
  }

  change(change, base) {
    return this.inTurn(async () => {
      const undone = this.state.history.find(({ number }) => number === this.state.undoable)?.summary;
      const state = await post(`jobs/${this.job.id}/revisions`, { ...change, base: base ?? this.state.revision });
      tell(change.action === "undo" ? `Undone: ${undone}.` : "");
      this.show(state);
      this.refresh();
    });
  }

  get canEdit() {
    return this.session.role !== "scanner" && !this.state.is_signed && !this.job.superseded_by;
  }

  build(state) {
    const { job, selection, signal } = this;
    const viewer = (this.viewer = new Viewer(job, selection, signal));
    const choose = (cell, isAdded) => {
      this.pick(cell ? [cell.id] : [], isAdded);
      if (cell) viewer.goTo(cell);
    };
    const { galleries, grades } = state.assay;
    this.grades = grades;
    this.gallery = Object.keys(galleries).length ? new Gallery(job, galleries, selection, choose) : null;
    [this.tools, this.actions, this.side] = [h("div.bar.tools"), h("div.actions"), h("aside", { "aria-label": "Scores", tabIndex: -1 })];
    this.body.className = "review";
    viewer.element.append(this.actions);
    fill(this.body, this.tools, viewer.element, this.gallery?.element, this.side);
    viewer.start();
    viewer.onopen = () => this.equip();
    this.pointing = new Pointing(viewer, {
      pick: (ids, isAdded) => this.pick(ids, isAdded),
      draw: (action, points) => this.change({ action, points, crop: viewer.crop }),
      changed: () => this.equip(),
    });
    addEventListener("keydown", (event) => this.press(event), { signal, capture: true });
  }

  show(state) {
    this.state = state;
    this.viewer.show(state);
    this.gallery?.load();
    if (!this.canEdit) this.pointing.use("move");
    this.describe();
  }

  describe() {
    const { job, state, session, canEdit, refresh } = this;
    const [change, showArea] = [this.change.bind(this), this.viewer.showArea.bind(this.viewer)];
    const panel = job.superseded_by ? supersededPanel : resultPanel;
    fill(this.side, panel({ job, state, session, canEdit, refresh, change, showArea }));
    this.equip();
  }

  equip() {
    const { viewer, pointing, canEdit, state } = this;
    const tools = Object.entries(TOOLS).filter(([tool]) => state.assay.styles.length || tool !== "select");
    const tool = ([key, label]) => button(label, () => this.use(key), { "aria-pressed": pointing.tool === key, disabled: !canEdit && key !== "move" });
    const layer = (key, label) => button(label, () => this.toggle(key), { "aria-pressed": viewer.shows[key] });
    const crops = state.images.map(({ name }, i) => h("option", { selected: i === viewer.crop }, name));
    const onchange = ({ target }) => {
      viewer.open(target.selectedIndex);
      this.pick([], false);
    };
    fill(
      this.tools,
      crops.length > 1 && h("select", { "aria-label": "Image", "data-key": "crop", onchange }, crops),
      h("span.group", {}, tools.map(tool)),
      button("Undo", () => this.undo(), { disabled: !canEdit || !(state.undoable || pointing.tool !== "move") }),
      h("span.group.end", {}, layer("overlay", "Overlay"), layer("artefacts", "Artefacts")),
      h("span.group", {}, button("−", () => viewer.zoom(0.5), { "aria-label": "Zoom out" }), button("+", () => viewer.zoom(2), { "aria-label": "Zoom in" }), button("Fit", () => viewer.osd.viewport.goHome())),
      button("Keys", showShortcuts),
    );
    fill(
      this.actions,
      pointing.tool !== "move"
        ? h("span", {}, "Drag round it, or click its corners and press Enter.")
        : this.selection.size > 0 && canEdit && [
            h("span", {}, `${this.selection.size.toLocaleString("en")} selected`),
            button("Reject", () => this.onSelected({ action: "reject" })),
            button("Bring back", () => this.onSelected({ action: "restore" })),
            this.grades.map((grade) => button(`Set grade ${grade}`, () => this.onSelected({ action: "grade", grade }))),
          ],
    );
  }

  pick(ids, isAdded) {
    if (!isAdded) this.selection.clear();
    for (const id of ids) if (!this.selection.delete(id)) this.selection.add(id);
    this.viewer.paint();
    this.gallery?.mark();
    this.equip();
  }

  // The selection stays, so that a second key corrects the first.
  onSelected(change) {
    if (this.selection.size && this.canEdit) return this.change({ ...change, ids: [...this.selection] });
  }

  undo() {
    if (this.pointing.tool !== "move") this.pointing.takeBack();
    else if (this.canEdit) return this.change({ action: "undo" });
  }

  use(tool) {
    if (tool !== "move" && !this.canEdit) return;
    if (tool === "select" && !this.viewer.objects) return tell("Zoom in until the cells are drawn, or exclude the area.");
    this.pointing.use(tool);
    this.viewer.osd.canvas.focus();
  }

  toggle(layer) {
    this.viewer.shows[layer] = !this.viewer.shows[layer];
    this.viewer.paint();
    this.equip();
  }

  press(event) {
    const { viewer, pointing } = this;
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
    const inViewer = {
      " ": () => pointing.point(viewer.view.getCenter(), event.shiftKey),
      enter: () => pointing.finish(),
    };
    const commands = {
      ...(event.target === viewer.osd.canvas ? inViewer : {}),
      ...Object.fromEntries(this.grades.map((grade) => [grade, () => this.onSelected({ action: "grade", grade })])),
      r: () => this.onSelected({ action: "reject" }),
      b: () => this.onSelected({ action: "restore" }),
      u: () => this.undo(),
      s: () => this.state.assay.styles.length && this.use("select"),
      i: () => this.use("include"),
      x: () => this.use("exclude"),
      o: () => this.toggle("overlay"),
      a: () => this.toggle("artefacts"),
      h: () => viewer.osd.viewport.goHome(),
      v: () => viewer.osd.canvas.focus(),
      g: () => this.gallery?.enter(),
      escape: () => (pointing.tool === "move" ? this.pick([], false) : pointing.use("move")),
      "?": showShortcuts,
    };
    const command = commands[event.key.toLowerCase()];
    if (!command) return;
    event.preventDefault();
    if (!event.repeat) command();
  }
}

function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, effect]) => h("tr", {}, h("th.tight", {}, keys), h("td", {}, effect)));
  ask("Keys", h("table", {}, rows), "Close");
}
