// Reader studies as an admin follows them. No answer shows here until a study is closed.

import { call, download, get, post, sentence } from "../api.js";
import { ask, button, counted, field, fill, h, isNews, keepLooking, moment } from "../dom.js";
import { outcomesOf, stateBadge, table } from "./wording.js";

export async function showStudies(main, signal) {
  const { studies } = await get("studies", {}, signal);
  const rows = studies.map((study) => [h("a", { href: `#/readings/${study.id}` }, study.name), study.task.title, `${study.readers.length}`, progressOf(study), moment(study.created), closedBadge(study)]);
  const start = button("New study", () => (location.hash = "#/readings/new"), { className: "primary end" });
  fill(main, h("div.studies", {}, h("div.bar", {}, h("h1", {}, "Reader studies"), start), table(["Study", "Task", "Readers", "Answered", "Made", "State"], rows, "No study has been made yet.")));
}

export function showStudy(main, id, signal) {
  const [path, offline, overview, report, hasChanged] = [`studies/${id}`, h("p.fault"), h("div"), h("div"), isNews()];

  async function refresh() {
    let study;
    try {
      study = await get(path, {}, signal);
    } catch (error) {
      return fill(offline, error.message);
    }
    fill(offline);
    if (!hasChanged(study)) return;
    const rows = study.readers.map((reader) => [reader.name, ...reader.answered.map((count) => `${count} of ${study.cases}`), stateBadge(reader)]);
    const exported = button("Download the answers", () => download(`${path}/export.zip`, `${study.name}.zip`), { className: "end" });
    fill(
      overview,
      h("div.bar", {}, h("h1", {}, study.name), closedBadge(study), exported, study.closed ? button("Delete", () => remove(study)) : button("Close the study", () => close(study))),
      h("p.quiet", {}, designOf(study)),
      table(["Reader", ...study.rounds.map((kind, i) => `Round ${i + 1}, ${kind}`), "State"], rows),
    );
    if (study.closed && !report.firstChild) showReport(report, study, signal);
  }

  async function close(study) {
    const text = `${progressOf(study)} readings are in. No further answer is taken, and the study cannot be opened again.`;
    if (await ask("Close the study?", h("p", {}, text), "Close the study", () => post(`${path}/close`))) refresh();
  }

  async function remove(study) {
    const text = `The answers of ${study.name} and its copies of the slides are deleted for good. Jobs stay.`;
    if (await ask("Delete the study?", h("p", {}, text), "Delete", () => call("DELETE", path))) location.hash = "#/readings";
  }

  fill(main, h("div.studies", {}, h("a", { href: "#/readings" }, "Reader studies"), offline, overview, report));
  keepLooking(refresh, signal);
}

function showReport(place, study, signal) {
  const [score, round] = [outcomesOf(study.task).map(({ key, label }) => [key, label]), study.rounds.map((kind, i) => [i + 1, `${i + 1}, ${kind}`])].map((choices) =>
    h("select", { onchange: () => show() }, choices.map(([value, label]) => h("option", { value }, label))),
  );
  const page = h("div");
  const address = () => `api/studies/${study.id}/rounds/${round.value}/agreement/${score.value}`;

  // It is asked for first, since a frame cannot say why it has no page.
  async function show() {
    const src = address();
    fill(page, h("p.quiet", {}, "The report is being made."));
    const response = await fetch(src, { signal });
    const shown = response.ok ? [h("a", { href: src, target: "_blank" }, "Open it by itself, to print or save"), h("iframe", { src, title: "Agreement report" })] : h("p.notice", {}, sentence((await response.json()).error));
    if (src === address()) fill(page, shown);
  }

  fill(place, h("div.bar.report", {}, h("h2", {}, "Agreement"), field("Score", score), field("Round", round)), page);
  show();
}

function closedBadge({ closed }) {
  return closed ? h("span.badge", {}, "Closed") : h("span.badge.due", {}, "Open");
}

function progressOf({ readers, rounds, cases }) {
  return `${readers.flatMap(({ answered }) => answered).reduce((a, b) => a + b)} of ${readers.length * rounds.length * cases}`;
}

function designOf({ task, cases, slides, strata, rounds, washout_days: days, seed }) {
  const drawn = Object.entries(strata).map(([name, count]) => `${name}: ${count}`).join("; ");
  const washout = rounds.length > 1 ? ` The washout is ${counted(days, "day")}.` : "";
  return `${task.title}, on ${counted(cases, "case")} from ${counted(slides, "slide")}.${drawn && ` By the model's score, ${drawn}.`}${washout} The seed is ${seed}.`;
}
