// A result's scores and notes.

import { h } from "./dom.js";

export function scores(panel) {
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

export function notes(panel) {
  return h("ul", {}, panel.notes.map((note) => h("li", {}, note)));
}

export function table(rows) {
  const row = ([label, value, was]) =>
    h("tr", {}, h("td", {}, label), h("td.number", {}, h("strong", {}, value), was && was !== value && h("div.quiet", {}, `was ${was}`)));
  return h("table", {}, rows.map(row));
}

// A main score in one line.
export function inWords({ label, value }) {
  return value ? `${label}: ${value}` : "no score";
}
