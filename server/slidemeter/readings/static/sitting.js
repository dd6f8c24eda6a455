// A reader at work on a round: one case after another, with the next already drawn behind it.

import { get, post } from "../api.js";
import { ask, button, counted, fill, h, section } from "../dom.js";
import { Saving } from "../saving.js";
import { AnswerForm } from "./form.js";
import { Frame } from "./frame.js";
import { Marking } from "./marking.js";

const SAVE_FIRST = "First save or discard what was not saved.";

export class Sitting {
  // By position: the case on the screen and the next, each with its `frame` once that has come.
  cases = new Map();
  // The positions whose answers are on their way to the server.
  answering = new Set();
  position = null;

  constructor(main, study, signal) {
    Object.assign(this, { study, signal, round: `readings/${study.id}/rounds/${study.round}` });
    this.saving = new Saving(this.round, (change) => this.send(change), () => this.draw());
    [this.heading, this.tools, this.stage, this.layers] = [h("div.bar.heading"), h("div.bar.tools"), h("div.stage"), h("div.layers")];
    [this.unsaved, this.tally, this.questions, this.fault, this.buttons] = [h("div"), h("div"), h("div"), h("p.fault", { role: "alert" }), h("p.buttons")];
    const aside = h("aside", { tabIndex: -1 }, this.unsaved, h("h2", {}, study.task.title), h("p", {}, study.task.instructions), this.tally, this.questions, this.fault, this.buttons, keyList(study));
    fill(main, h("div.job.sitting", {}, this.heading, h("div.review", {}, study.task.marks && this.tools, fill(this.stage, this.layers), aside)));
    addEventListener("keydown", (event) => this.press(event), { signal, capture: true });
    addEventListener("beforeunload", (event) => (this.answering.size || this.frame?.pending.length) && event.preventDefault(), { signal });
    document.addEventListener("visibilitychange", () => this.wind(), { signal });
    this.go(this.dueAfter(-1));
  }

  get frame() {
    return this.cases.get(this.position)?.frame;
  }

  get marking() {
    return this.cases.get(this.position)?.marking;
  }

  unsavedAt(position) {
    return [...this.saving.unsaved].filter(({ change }) => change.position === position);
  }

  unsavedAnswerAt(position) {
    return this.unsavedAt(position).find(({ change }) => change.entry.action === "answer")?.change.entry;
  }

  // The next case without an answer, going round to the first; null if there is none.
  dueAfter(position) {
    const { answered } = this.study;
    const isGiven = (each) => answered[each] || this.answering.has(each) || this.unsavedAnswerAt(each);
    const positions = answered.map((_, i) => (position + 1 + i) % answered.length);
    return positions.find((each) => each !== position && !isGiven(each)) ?? null;
  }

  // The form is there at once, so that no key of a quick reader's is lost.
  go(position) {
    const next = position === null ? null : this.dueAfter(position);
    Object.assign(this, { position, seconds: 0, since: null, form: position === null ? null : new AnswerForm(this.study.task) });
    for (const [each, held] of this.cases) {
      if (held.frame) held.frame.element.inert = true;
      if ((each === position || each === next) && !held.frame?.hasFailed) continue;
      held.leaving.abort();
      held.frame?.element.remove();
      this.cases.delete(each);
    }
    fill(this.fault);
    fill(this.questions, this.form?.element);
    if (position !== null) {
      if (!this.study.task.marks) this.form.focus();
      if (this.frame) this.arrive();
    }
    for (const each of [position, next]) if (each !== null && !this.cases.has(each)) this.fetch(each);
    this.draw();
    if (position === null) this.buttons.lastChild.focus();
  }

  async fetch(position) {
    const [held, path] = [{ leaving: new AbortController() }, `${this.round}/cases/${position}`];
    this.cases.set(position, held);
    this.signal.addEventListener("abort", () => held.leaving.abort(), { signal: held.leaving.signal });
    const { signal } = held.leaving;
    const shown = await this.saving.inTurn(() => get(path, {}, signal)).catch((error) => {
      if (signal.aborted) return;
      this.cases.delete(position);
      if (position === this.position) this.offerReload(error.message);
    });
    if (!shown || signal.aborted) return;
    const frame = (held.frame = new Frame(this.study, path, shown, signal));
    frame.onfail = () => frame === this.frame && this.offerReload("A part of the case could not be loaded.");
    frame.element.inert = true;
    this.stage.prepend(frame.element);
    frame.start();
    frame.open();
    if (this.study.task.marks) held.marking = new Marking(frame, (...entered) => this.enter(...entered), () => this.draw());
    if (position === this.position) this.arrive();
  }

  offerReload(cause) {
    fill(this.fault, `${cause} `, button("Load again", () => this.go(this.position)));
  }

  arrive() {
    const { frame, marking } = this;
    const answer = this.unsavedAnswerAt(this.position) ?? frame.shown.answer;
    frame.element.inert = false;
    if (answer) this.form.show(answer);
    if (marking) frame.osd.canvas.focus();
    marking?.start();
    if (this.resumed) marking.pointing.reshape(this.resumed);
    this.resumed = null;
    this.wind();
    this.draw();
  }

  // The clock runs while the case can be seen.
  wind() {
    const now = performance.now();
    if (this.since) this.seconds += (now - this.since) / 1000;
    this.since = this.frame && !document.hidden ? now : null;
  }

  timed(entry) {
    this.wind();
    const seconds = +this.seconds.toFixed(3);
    this.seconds = 0;
    return { position: this.position, entry: { ...entry, seconds } };
  }

  // A mark shows at once, and is taken off again if it is not saved.
  async enter(what, entry, sketch) {
    const [change, { frame }] = [this.timed(entry), this];
    frame.pending.push(change.entry);
    this.draw();
    await this.saving.save(`${what}, in case ${change.position + 1}`, change, sketch && { ...sketch, position: change.position });
    frame.pending.shift();
    this.draw();
  }

  async send({ position, entry }) {
    await post(`${this.round}/cases/${position}`, entry);
    this.study.answered[position] = entry.action === "answer";
    this.cases.get(position)?.frame?.acknowledge(entry);
    this.draw();
  }

  // An estimate is checked here, so the next case need not wait for the server. Marks do wait.
  async answer() {
    const { position, marking } = this;
    if (this.answering.has(position) && marking) return;
    try {
      const answer = this.form.answer();
      // A damaged slide never shows, and must still get its "not evaluable".
      const canBeJudged = this.frame?.hasPicture || (this.frame?.hasFailed && !answer.evaluable);
      if (!canBeJudged) return this.offerReload("The case is not on the screen yet.");
      if (marking?.frame.sketch) throw new Error("Finish the outline, or drop it with Escape.");
      fill(this.fault);
      if (this.frame.fieldDue && answer.evaluable) return marking.finishFields(this.frame.fieldsDone + 1);
      const change = this.timed(answer);
      this.answering.add(position);
      if (marking) {
        await this.saving.inTurn(() => {
          if (this.unsavedAt(position).length) throw new Error(SAVE_FIRST);
          return this.send(change);
        });
        if (position === this.position) this.go(this.dueAfter(position));
      } else {
        for (const earlier of this.unsavedAt(position)) this.saving.unsaved.delete(earlier);
        const saved = this.saving.save(`the answer to case ${position + 1}`, change);
        this.go(this.dueAfter(position));
        await saved;
      }
    } catch (error) {
      fill(this.fault, error.message);
    }
    this.answering.delete(position);
    this.draw();
  }

  async handIn() {
    const { round, rounds } = this.study;
    const after = round < rounds ? `Round ${round + 1} opens after any washout.` : "That ends your part in the study.";
    const handIn = () =>
      this.saving.inTurn(() => {
        if (this.saving.unsaved.size) throw new Error(SAVE_FIRST);
        return post(`${this.round}/hand-in`);
      });
    if (await ask(`Hand in round ${round}?`, h("p", {}, `You will not see these answers again. ${after}`), "Hand in", handIn)) location.hash = "#/readings";
  }

  resume(sketch) {
    if (sketch.position === this.position && this.marking) return this.marking.pointing.reshape(sketch);
    this.resumed = sketch;
    this.go(sketch.position);
  }

  press(event) {
    const { target, key } = event;
    const { frame, form, marking } = this;
    if (event.ctrlKey || event.metaKey || event.altKey || !form || document.querySelector("dialog, .sign-in")) return;
    if (key.startsWith("Arrow") && target === frame?.osd.canvas) this.stage.dataset.keyed = true;
    const commands = {
      ...(target !== form.comment && {
        h: () => frame?.osd.viewport.goHome(),
        v: () => frame?.osd.canvas.focus(),
        o: () => this.toggleOverlay(),
        ...(marking ? !target.matches("fieldset *") && marking.commands : { n: () => form.toggleEvaluable() }),
      }),
      // A tool's button keeps the focus after a click, and Enter is not meant for it.
      ...(!target.closest("a, summary, aside button, header button") && { enter: () => (frame?.sketch ? marking.pointing.finish() : this.answer()) }),
    };
    const command = commands[key.toLowerCase()];
    const isChoice = !command && /^\d$/.test(key) && target !== form.comment && (!marking || target.matches("fieldset *")) && form.typed(+key, target);
    if (command || isChoice) event.preventDefault();
    if (!event.repeat) command?.();
  }

  toggleOverlay() {
    if (this.frame) this.frame.shows.overlay = !this.frame.shows.overlay;
    this.draw();
  }

  draw() {
    if (this.signal.aborted) return;
    const { study, position, frame, marking } = this;
    const [total, saved] = [study.answered.length, study.answered.filter(Boolean).length];
    const back = (position ?? total) - 1;
    fill(
      this.heading,
      h("a", { href: "#/readings" }, "Your readings"),
      h("h1", {}, position === null ? "Every case is read" : `Case ${position + 1} of ${total}`),
      h("span.quiet", {}, `${study.name}, round ${study.round} of ${study.rounds}`),
      study.is_assisted && h("span.badge.warning", {}, "Assisted"),
      h("span.quiet.end.saved", {}, `${saved} of ${counted(total, "answer")} saved`),
    );
    fill(this.tools, marking?.toolBar());
    fill(this.tally, marking?.tally());
    fill(this.unsaved, this.saving.lines((sketch) => this.resume(sketch)));
    fill(this.buttons, button("Back", () => this.go(back), { disabled: back < 0 }), this.forwards());
    const zoom = (label, name, factor) => button(label, () => frame.zoom(factor), { "aria-label": name });
    fill(
      this.layers,
      frame && h("span.group", {}, zoom("−", "Zoom out", 0.5), zoom("+", "Zoom in", 2), button("Fit", () => frame.osd.viewport.goHome())),
      frame && study.is_assisted && button("Overlay", () => this.toggleOverlay(), { "aria-pressed": frame.shows.overlay, title: "Key O" }),
      position === null && h("p", {}, "You can go back and change an answer until you hand the round in."),
    );
    if (!frame) return;
    frame.unsaved = this.unsavedAt(position).flatMap(({ sketch }) => sketch ?? []);
    frame.paint();
  }

  forwards() {
    const primary = (label, act) => button(label, act, { className: "primary", "data-key": "primary", title: "Key Enter" });
    const { position, frame } = this;
    const due = this.dueAfter(position ?? -1);
    if (position === null) return due === null ? primary("Hand in", () => this.handIn()) : primary("Go on", () => this.go(due));
    const next = position + 1 < this.study.answered.length ? position + 1 : due;
    return [button("Skip", () => this.go(next)), primary(frame?.fieldDue ? `Finish field ${frame.fieldsDone + 1}` : "Save and go on", () => this.answer())];
  }
}

function keyList({ task: { marks }, is_assisted: isAssisted }) {
  const keys = [
    ["Enter", marks?.shape === "outline" ? "Close the outline, or else go on" : "Save and go on"],
    ...(marks
      ? [
          marks.labels.length > 0 && ["Digits", "Choose the label, or change the selected mark's"],
          ["M, N", "Move, or mark"],
          ["U, Delete", "Remove the last mark, or the selected one"],
          marks.shape === "outline" && ["D, Escape", "Reshape the selected outline, or drop the one in hand"],
          marks.grid && ["F", "Show the field"],
          ["Space", "Put a mark or a corner at the centre"],
        ]
      : [["Tab", "The next question"], ["Digits", "A number or a choice; 0 clears a choice"], ["N", "Not evaluable"]]),
    ["V, H", "Go to the viewer, where arrows pan; show the whole case"],
    isAssisted && ["O", "Show or hide the overlay"],
  ];
  return section("Keys", h("table", {}, keys.filter(Boolean).map(([key, effect]) => h("tr", {}, h("th.tight", {}, key), h("td", {}, effect)))));
}
