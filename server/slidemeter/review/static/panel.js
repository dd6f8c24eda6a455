// What stands beside the slide: scores, signing off, drawn areas, deliveries and history.

import { post } from "./api.js";
import { ask, button, field, h, moment } from "./dom.js";
import { deliveryLine, isTroubled, lastDeliveries } from "./status.js";

const opened = new Set(["Notes"]);

function section(title, ...content) {
  const ontoggle = ({ target }) => opened[target.open ? "add" : "delete"](title);
  return h("details", { open: opened.has(title), ontoggle }, h("summary", { "data-key": title }, title), content);
}

function table(rows) {
  const row = ([label, value, was]) =>
    h("tr", {}, h("td", {}, label), h("td.number", {}, h("strong", {}, value), was && was !== value && h("div.quiet", {}, `was ${was}`)));
  return h("table", {}, rows.map(row));
}

function scores(panel) {
  const headline = ([label, value, was]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value, was !== value && h("span.quiet", {}, ` was ${was}`)));
  return [
    h("p.scope", {}, h("strong", {}, panel.title), `: ${panel.scope}`),
    panel.reason && h("p.fault", {}, `No score: ${panel.reason}.`),
    !panel.complete && h("p.fault", {}, "The case is incomplete."),
    h("dl.headline", {}, panel.main.map(headline)),
    panel.calls.map((line) => h("p", {}, line)),
    panel.bases.map((line) => h("p.quiet", {}, line)),
  ];
}

function notes(panel) {
  return h("ul", {}, panel.notes.map((note) => h("li", {}, note)));
}

// Each dialog keeps the revision that it shows, so that nobody signs what they have not seen.
function signing(job, state, change) {
  const reason = h("input", { required: true, maxLength: 500 });
  const withReason = (title, words, label, action) => () =>
    ask(title, [h("p", {}, words), field("Reason", reason)], label, () => change({ action, reason: reason.value }, state.revision));
  if (state.is_signed) {
    const words = "The signed result stands until you sign off again, which sends a correction.";
    return [button("Reopen to correct", withReason("Reopen this result?", words, "Reopen", "reopen"))];
  }
  const whose = h("p", {}, h("strong", {}, job.name), job.accession ? `, accession ${job.accession}` : ", with no accession number");
  const sign = () => ask("Sign off this result as final?", [whose, scores(state.panel), notes(state.panel)], "Sign off", () => change({ action: "sign_off" }, state.revision));
  const words = "The result becomes final, with your reason in the place of a score.";
  return [
    button("Sign off", sign, { className: "primary" }),
    button("No score", withReason("Sign off with no score?", words, "Sign off", "no_score")),
  ];
}

export function resultPanel({ job, state, session, canEdit, change, refresh, showArea }) {
  const { panel } = state;
  const canSign = session.role !== "scanner";
  const area = (each) =>
    h(
      "li",
      {},
      `Area ${each.revision}, ${each.kind}d${state.images.length > 1 ? ` in ${state.images[each.crop].name}` : ""} `,
      button("Show", () => showArea(each), { "data-key": `show ${each.revision}` }),
      canEdit && button("Erase", () => change({ action: "erase", area: each.revision }), { "data-key": `erase ${each.revision}` }),
    );
  const back = (revision) =>
    canEdit && revision !== state.revision && button("Go back to this", () => change({ action: "revert", revision }), { "data-key": `back ${revision}` });
  const past = ({ number, summary, reviewer, created }) =>
    h("li", { value: number }, summary, h("div.quiet", {}, `${reviewer}, ${moment(created)} `, back(number)));
  const link = (label, path, properties) => h("a", { href: `api/jobs/${job.id}/${path}`, ...properties }, label);
  return [
    h("div", { "aria-live": "polite" }, scores(panel)),
    canSign && h("p.buttons.start", {}, signing(job, state, change)),
    deliveries(job, session, refresh),
    state.areas.length > 0 && h("ul.plain", {}, state.areas.map(area)),
    panel.notes.length > 0 && section("Notes", notes(panel)),
    panel.regions.length > 0 && section(`${panel.regions_label}, by part`, table(panel.regions)),
    panel.details.length > 0 && section("All values", table(panel.details)),
    section("History", h("ol", {}, state.history.map(past), h("li", { value: 0 }, "The original result ", back(0)))),
    h("p.links", {}, link("Result as JSON", `result?revision=${state.revision}`, { download: "result.json" }), link("Report before review", "report", { target: "_blank" })),
    h("p.quiet", {}, panel.limits),
  ];
}

export function supersededPanel({ job, session, refresh }) {
  const successor = h("a", { href: `#/jobs/${job.superseded_by}` }, "The job that replaces it");
  const words = ["This score does not stand: more of the slide came later. ", successor, " opens once all of it is in."];
  return [h("p.fault", {}, words), deliveries(job, session, refresh)];
}

export function deliveries(job, session, refresh) {
  const last = lastDeliveries(job);
  const lines = h("ul.plain", {}, last.map((each) => h("li", {}, deliveryLine(each, session, refresh))));
  return last.some(isTroubled) ? h("div.notice", {}, lines) : last.length > 0 && section("Sent to", lines);
}

export function accessionButton(job, refresh) {
  const accession = h("input", { required: true, maxLength: 200 });
  const words = `Results of ${job.name} go to the LIS under this number at once. It cannot be changed.`;
  const save = () => post(`jobs/${job.id}/accession`, { accession: accession.value }).then(refresh);
  return button("Add accession number", () => ask("Accession number", [h("p", {}, words), field("Accession number", accession)], "Save", save));
}
