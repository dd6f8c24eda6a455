// What the reader's and the admin's lists say alike.

import { h, moment } from "../dom.js";

export function stateBadge({ state, opens, round }) {
  if (state === "washout") return h("span.badge.warning", {}, `Round ${round} opens ${moment(opens)}`);
  return { open: h("span.badge.due", {}, `Round ${round} is open`), finished: h("span.badge.good", {}, "Finished"), closed: h("span.badge", {}, "Closed") }[state];
}

export function table(headings, rows, none) {
  const lines = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  const body = lines.length ? lines : h("tr", {}, h("td.quiet", { colSpan: headings.length }, none));
  return h("table", {}, h("thead", {}, h("tr", {}, headings.map((each) => h("th", {}, each)))), h("tbody", {}, body));
}

export function outcomesOf(task) {
  return [...(task.marks?.scores ?? []), ...task.questions];
}
