// A result's revisions, with the score after each, and their reports.

import { get } from "./api.js";
import { ask, button, h, moment } from "./dom.js";
import { inWords } from "./scores.js";

const SIGNATURES = ["sign_off", "no_score"];

export function historyList(review) {
  const list = h("ol.history");
  const add = (rows) => {
    const before = rows.at(-1)?.number ?? 1;
    const earlier = async ({ target }) => {
      const { history } = await get(`jobs/${review.job.id}/history`, { before });
      target.remove();
      add(history);
    };
    const original = rows.length && h("div", {}, inWords(rows.at(-1).was));
    list.append(...rows.map((each) => row(review, each)));
    list.append(before > 1 ? button("Earlier", earlier) : h("li", { value: 0 }, "The original result", original, h("div", {}, remedies(review, 0, true))));
  };
  add(review.state.history);
  return list;
}

function row(review, { number, summary, reviewer, created, action, score, was }) {
  const isSame = was.label === score.label && was.value === score.value;
  const change = isSame ? "" : `, was ${was.value ?? "no score"}`;
  return h(
    "li",
    { value: number },
    summary,
    h("div", {}, inWords(score), change),
    h("div.quiet", {}, `${reviewer}, ${moment(created)} `, remedies(review, number, SIGNATURES.includes(action))),
  );
}

function remedies(review, revision, hasReport) {
  const { state, job, canEdit } = review;
  const words = h("p", {}, `Every edit after revision ${revision} is taken back, other reviewers' too. The history keeps them.`);
  const back = () => ask(`Go back to revision ${revision}?`, words, "Go back", () => review.change({ action: "revert", revision }, state.revision));
  return [
    canEdit && revision !== state.revision && button("Go back to this", back, { "data-key": `back ${revision}` }),
    hasReport && h("a", { href: `api/jobs/${job.id}/report?revision=${revision}`, target: "_blank" }, "Its report"),
  ];
}
