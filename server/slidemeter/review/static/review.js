// A result under review: what is selected, and each change to it.

import { get, post } from "./api.js";
import { counted, fill, h, tell } from "./dom.js";
import { Gallery } from "./gallery.js";
import { listenToKeys } from "./keys.js";
import { sidePanel } from "./panel.js";
import { Pointing } from "./pointing.js";
import { Saving } from "./saving.js";
import { actionBar, layerBar, toolBar, toolsOf } from "./tools.js";
import { Viewer } from "./viewer.js";

const DRAWINGS = { include: "the area to include", exclude: "the area to exclude", paint: "the painted area", add: "the added cell", redraw: "the new outline" };

export class Review {
  selection = new Set();

  // `refresh()` fetches the job again, and `done(job)` goes to the job that has its slide.
  constructor(body, session, signal, refresh, done) {
    Object.assign(this, { body, session, signal, refresh, done });
  }

  // Takes up what other reviewers have done.
  follow(job) {
    this.job = job;
    this.saving ??= new Saving(job.id, (change) => this.send(change), () => this.showUnsaved());
    return this.saving.inTurn(async () => {
      if (this.state && job.revision <= this.state.revision) return;
      const state = await get(`jobs/${job.id}/review`, {}, this.signal);
      const [last] = state.history;
      if (this.state) tell(`${last.reviewer} has changed this result. ${last.summary}.`);
      else this.build(state);
      this.show(state);
    });
  }

  // For a dialog, which says itself why its change failed. `base` is the revision that it shows.
  change(change, base) {
    return this.saving.inTurn(() => this.send({ ...change, base }));
  }

  async send(change) {
    const { revision, undoable } = this.state;
    if (change.action === "undo" && !undoable) return tell("You have no edit to undo.");
    this.scores.className = "stale";
    const state = await post(`jobs/${this.job.id}/revisions`, { ...change, base: change.base ?? revision }).finally(() => (this.scores.className = ""));
    const other = state.history.find(({ number, reviewer }) => number > revision && reviewer !== this.session.name);
    if (change.action === "undo") tell(`Undone: ${undoable}.`);
    else if (other) tell(`${other.reviewer} has changed this result. ${other.summary}.`);
    else tell(state.is_changed || change.ids ? "" : "That changes nothing.");
    if (this.signal.aborted) return;
    this.show(state);
    this.refresh();
  }

  get canEdit() {
    return this.session.role !== "scanner" && !this.state.is_signed && !this.job.withdrawn;
  }

  // What a cell can be given, each with its digit.
  get labels() {
    const { grades, classes } = this.state.assay;
    return [
      ...grades.map((grade) => ({ digit: grade, name: `Grade ${grade}`, action: "grade", given: { grade } })),
      ...classes.map((name, i) => ({ digit: i + 1, name, action: "reclass", given: { class: name } })),
    ];
  }

  // Those that the tool in hand can give.
  get toolLabels() {
    if (this.pointing.tool === "add") return this.labels;
    return this.pointing.tool === "paint" ? this.state.assay.paints.map((name, i) => ({ digit: i + 1, name, given: { class: name } })) : [];
  }

  get toolLabel() {
    return this.toolLabels.find(({ name }) => name === this.chosen[this.pointing.tool]) ?? this.toolLabels[0];
  }

  build(state) {
    const { job, selection, signal } = this;
    const viewer = (this.viewer = new Viewer(job, selection, signal));
    const choose = (cells, shown) => {
      this.select(cells);
      if (shown) viewer.goTo(shown);
    };
    const { galleries } = state.assay;
    this.gallery = Object.keys(galleries).length ? new Gallery(job, galleries, selection, choose) : null;
    [this.tools, this.actions, this.layers, this.unsaved, this.scores] = [h("div.bar.tools"), h("div.bar.actions"), h("div.layers"), h("div"), h("div")];
    this.side = h("aside", { "aria-label": "Scores", tabIndex: -1 }, this.unsaved, this.scores);
    this.chosen = {};
    this.body.className = "review";
    viewer.element.append(this.layers);
    fill(this.body, this.tools, this.actions, viewer.element, this.gallery?.element, this.side);
    viewer.start();
    viewer.onopen = () => this.equip();
    this.pointing = new Pointing(viewer, {
      pick: (ids, isAdded) => this.pick(ids, isAdded),
      gather: (ids) => this.select(this.isActedOn ? ids : [...selection, ...ids]),
      draw: (sketch) => this.draw(sketch),
      changed: () => this.equip(),
    });
    listenToKeys(this);
  }

  show(state) {
    this.state = state;
    this.viewer.show(state);
    this.gallery?.load();
    this.showUnsaved();
    this.describe();
  }

  showUnsaved() {
    const { saving, viewer } = this;
    if (this.signal.aborted) return;
    if (saving.unsaved.size > this.unsaved.childElementCount) this.side.scrollTop = 0;
    fill(this.unsaved, saving.lines((sketch) => this.reshape(sketch)));
    viewer.unsaved = [...saving.unsaved].map(({ sketch }) => sketch).filter(Boolean);
    viewer.paint();
  }

  describe() {
    // An outline in hand stays, even if another reviewer has just signed.
    if (!this.canEdit && !this.viewer.sketch) this.pointing.use("move");
    fill(this.scores, sidePanel(this));
    this.equip();
  }

  equip() {
    fill(this.tools, toolBar(this));
    fill(this.actions, actionBar(this));
    fill(this.layers, layerBar(this));
  }

  pick(ids, isAdded) {
    const kept = new Set(isAdded ? this.selection : []);
    for (const id of ids) if (!kept.delete(id)) kept.add(id);
    this.select([...kept]);
  }

  select(ids) {
    this.isActedOn = false;
    this.selection.clear();
    for (const id of ids) this.selection.add(id);
    this.viewer.paint();
    this.gallery?.mark();
    this.equip();
  }

  // The selection stays, so that a second key corrects the first.
  onSelected(what, change) {
    if (!this.selection.size || !this.canEdit) return;
    this.isActedOn = true;
    this.saving.save(`${what}, for ${counted(this.selection.size, this.state.assay.noun)}`, { ...change, ids: [...this.selection] });
  }

  // In the gallery, the next cell is selected at once, so that digits can follow each other.
  give({ name, action, given }) {
    if (this.pointing.tool !== "move") {
      this.chosen[this.pointing.tool] = name;
      return this.equip();
    }
    if (!this.selection.size || !this.canEdit) return;
    this.onSelected(name, { action, ...given });
    this.gallery?.advance();
  }

  draw(sketch) {
    const { kind: action, points, crop, target } = sketch;
    sketch.given ??= this.toolLabel?.given;
    this.saving.save(DRAWINGS[action], { action, points, crop, ...target, ...sketch.given }, sketch);
  }

  reshape(sketch) {
    this.viewer.inCrop(sketch.crop, () => this.pointing.reshape(sketch));
    this.viewer.osd.canvas.focus();
  }

  // It changes cells out of sight, so it says what it did.
  async refit() {
    await this.change({ action: "refit" });
    if (this.state.is_changed) tell(`${this.state.history[0].summary}. Undo takes it back.`);
  }

  undo() {
    if (this.viewer.sketch) this.pointing.takeBack();
    else if (this.canEdit) return this.change({ action: "undo" });
  }

  use(tool) {
    if (tool === this.pointing.tool || (tool !== "move" && !this.canEdit)) return;
    if (tool === "redraw" ? !this.canRedraw : !(tool in toolsOf(this.state))) return;
    if (this.viewer.sketch?.points.length > 2) return tell("Close the outline with Enter, or drop it with Escape.");
    if (tool === "select" && !this.viewer.objects) return tell(`Zoom in until the ${this.state.assay.noun}s are drawn, or exclude the area.`);
    if (tool === "paint") this.viewer.shows.classes = true;
    this.pointing.use(tool, tool === "redraw" ? { id: [...this.selection][0] } : {});
    this.viewer.osd.canvas.focus();
  }

  get canRedraw() {
    return this.state.assay.is_outlined && this.selection.size === 1;
  }

  toggle(layer) {
    this.viewer.shows[layer] = !this.viewer.shows[layer];
    if (this.gallery) this.gallery.element.hidden = !this.viewer.shows.gallery;
    this.viewer.paint();
    this.equip();
  }
}
