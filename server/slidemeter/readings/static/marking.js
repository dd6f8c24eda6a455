// Marking or outlining the cells of one case.

import { button, h } from "../dom.js";
import { Pointing } from "../pointing.js";
import { colourOf } from "./frame.js";

export class Marking {
  // `enter(what, entry, sketch)` sends an entry, and `changed()` has the page drawn again.
  constructor(frame, enter, changed) {
    const { marks: wanted } = frame.study.task;
    Object.assign(this, { frame, enter, changed, wanted, label: wanted.labels[0] ?? "" });
    this.pointing = new Pointing(frame, { pick: (ids) => this.select(ids), draw: (sketch) => this.draw(sketch), changed });
  }

  start() {
    this.moveOn();
    this.pointing.use("add");
  }

  get selected() {
    return this.frame.marks.find(({ id }) => this.frame.selection.has(id));
  }

  countOf(label) {
    return this.frame.marks.filter((mark) => mark.label === label).length;
  }

  select(ids) {
    this.frame.selection = new Set(ids);
    this.changed();
  }

  // A click on a point that is there selects it.
  draw(sketch) {
    const near = this.pointing.marksPoints ? this.pointing.nearest(...sketch.points[0]) : [];
    this.select(near);
    if (near.length) return;
    const target = { id: crypto.getRandomValues(new BigUint64Array(1))[0].toString(36), label: this.label, ...sketch.target };
    const points = sketch.points.map((point) => point.map((each) => +each.toFixed(2)));
    this.enter(`the ${this.wanted.shape}`, { action: "mark", ...target, points }, { ...sketch, target });
    this.moveOn();
  }

  // In a stratified sample, to a label that still lacks its share.
  moveOn() {
    const { stratified, labels, count } = this.wanted;
    const isShort = (label) => this.countOf(label) < count / labels.length;
    if (stratified && !isShort(this.label)) this.label = labels.find(isShort) ?? this.label;
    this.changed();
  }

  give(label) {
    const { selected } = this;
    if (selected) this.enter(`the change to ${label}`, { action: "mark", id: selected.id, points: selected.points, label });
    else this.label = label;
    this.select([]);
  }

  remove(mark = this.selected) {
    if (mark) this.enter("the removal", { action: "unmark", id: mark.id });
    this.select([]);
    this.moveOn();
  }

  undo() {
    if (this.frame.sketch) this.pointing.takeBack();
    else this.remove(this.frame.marks.at(-1));
  }

  reshape() {
    if (!this.selected || this.wanted.shape === "point") return;
    const { id, label, points } = this.selected;
    this.pointing.reshape({ kind: "add", target: { id, label }, points: structuredClone(points) });
  }

  finishFields(done) {
    this.enter("the finished field", { action: "fields", done });
    this.frame.showField();
  }

  nameOf(label) {
    return this.wanted.shape === "point" ? `Grade ${label}` : label;
  }

  // Grades go by their own digits, and other labels by their places.
  digitOf(label) {
    return this.wanted.shape === "point" ? label : `${this.wanted.labels.indexOf(label) + 1}`;
  }

  get commands() {
    const { frame, pointing } = this;
    return {
      ...Object.fromEntries(this.wanted.labels.map((label) => [this.digitOf(label), () => this.give(label)])),
      ...(document.activeElement === frame.osd.canvas && { " ": () => pointing.point(frame.view.getCenter()) }),
      m: () => pointing.use("move"),
      n: () => pointing.use("add"),
      u: () => this.undo(),
      d: () => this.reshape(),
      f: () => frame.showField(),
      delete: () => this.remove(),
      backspace: () => this.remove(),
      escape: () => (frame.sketch ? pointing.hold(null) : this.select([])),
    };
  }

  toolBar() {
    const { frame, pointing, selected, wanted } = this;
    const tool = (key, name, digit) => button(name, () => pointing.use(key), { "aria-pressed": pointing.tool === key, title: `Key ${digit}` });
    const label = (each) => {
      const properties = { "aria-pressed": each === (selected?.label ?? this.label), title: `Key ${this.digitOf(each)}` };
      return button(this.nameOf(each), () => this.give(each), { ...properties, style: { borderBottom: `3px solid ${colourOf(frame.study.task, each)}` } });
    };
    return [
      h("span.group", {}, tool("move", "Move", "M"), tool("add", wanted.shape === "point" ? "Mark" : "Outline", "N")),
      h("span.group", {}, wanted.labels.map(label)),
      h(
        "span.group",
        {},
        button("Undo", () => this.undo(), { disabled: !frame.marks.length && !frame.sketch, title: "Key U" }),
        button("Remove", () => this.remove(), { disabled: !selected, title: "Key Delete" }),
        wanted.shape === "outline" && button("Reshape", () => this.reshape(), { disabled: !selected, title: "Key D" }),
      ),
    ];
  }

  tally() {
    const { frame, wanted } = this;
    const [count, done, { fields }] = [frame.marks.length, frame.fieldsDone, frame.shown];
    const hint = wanted.shape === "point" ? "Choose a grade by its digit, and click the cells. Click a mark to change it." : "Drag round a nucleus, or click its corners and press Enter. With Move, click an outline to change it.";
    return [
      h("p.count", { role: "status" }, `${count} of ${wanted.count} ${wanted.noun}`, count >= wanted.count && !frame.fieldDue && h("span.badge.good", {}, "Enough")),
      wanted.labels.length > 0 && h("p.bar.quiet", {}, wanted.labels.map((each) => h("span", {}, `${this.nameOf(each)}: ${this.countOf(each)}`))),
      fields.length > 0 && h("p.bar.small", {}, `${done} of ${fields.length} fields finished`, done > 0 && button("Field back", () => this.finishFields(done - 1))),
      h("p.quiet", {}, hint),
    ];
  }
}
