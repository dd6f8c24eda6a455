// What stands beside the slide.

import { download } from "./api.js";
import { button, counted, h, section } from "./dom.js";
import { notices } from "./handling.js";
import { historyList } from "./history.js";
import { cornersOf } from "./outline.js";
import { remarkButtons } from "./remarks.js";
import { notes, scores, table } from "./scores.js";
import { signedNotice, signingButtons } from "./signing.js";
import { deliveries } from "./status.js";

export function sidePanel(review) {
  const { job, state, session, canEdit, refresh, done } = review;
  const { panel } = state;
  if (job.withdrawn) return [notices(job, session, done), deliveries(job, session, refresh)];
  return [
    notices(job, session, done),
    signedNotice(state),
    h("div", { "aria-live": "polite" }, scores(panel)),
    session.role !== "scanner" && h("p.buttons.start", {}, signingButtons(review)),
    canEdit && h("p.buttons.start.small", {}, remarkButtons(review), state.assay.can_refit && refitButton(review)),
    deliveries(job, session, refresh),
    state.areas.length > 0 && h("ul.plain.areas", {}, state.areas.map((each) => areaLine(review, each))),
    panel.notes.length > 0 && section("Notes", notes(panel)),
    panel.regions.length > 0 && section(`${panel.regions_label}, by part`, table(panel.regions)),
    panel.details.length > 0 && section("All values", table(panel.details)),
    section("History", historyList(review)),
    files(job, state),
    h("p.quiet", {}, panel.limits),
  ];
}

function refitButton(review) {
  const { classed_count: count, assay } = review.state;
  const disabled = count < assay.least_to_refit;
  const title = disabled ? `First correct the class of ${assay.least_to_refit} cells, or better some tens` : "Fits the cell classifier to the classes that were corrected here, and applies it to the whole slide";
  return button(disabled ? "Refit classes" : `Refit to ${counted(count, "cell")}`, () => review.refit(), { disabled, title, "data-key": "refit" });
}

function areaLine(review, area) {
  const { revision, crop, kind } = area;
  const { viewer, saving, state, canEdit } = review;
  const own = (label, act) => button(label, act, { "data-key": `${label} ${revision}` });
  const edit = () => {
    viewer.showArea(area);
    review.reshape({ kind: "redraw", crop, target: { area: revision }, points: cornersOf(area.area) });
  };
  const erase = () => saving.save(`erasing area ${revision}`, { action: "erase", area: revision });
  return h(
    "li",
    {},
    `Area ${revision}, ${kind === "paint" ? `painted as ${area.class}` : `${kind}d`}${state.images.length > 1 ? ` in ${state.images[crop].name}` : ""} `,
    h("span.group", {}, own("Show", () => viewer.showArea(area)), canEdit && [own("Edit", edit), own("Erase", erase)]),
  );
}

function files(job, { revision, labelled }) {
  const link = (label, path, properties) => h("a", { href: `api/jobs/${job.id}/${path}?revision=${revision}`, ...properties }, label);
  const labels = (kind) => button(`Export corrected ${kind}`, () => download(`jobs/${job.id}/labels.zip?of=${kind}`, `${job.name}-${kind}.zip`));
  return [
    h("p.links", {}, link("Report", "report", { target: "_blank" }), link("Report as PDF", "report.pdf", { download: `${job.name}.pdf` }), link("Result as JSON", "result", { download: "result.json" })),
    labelled.length > 0 && h("p.buttons.start.small", {}, labelled.map(labels)),
  ];
}
