// Signing off and reopening. Each dialog keeps the revision that it shows, so that nobody signs
// what they have not seen.

import { get, sentence } from "./api.js";
import { ask, button, field, h, moment, tell } from "./dom.js";
import { inWords, notes, scores } from "./scores.js";

export function signingButtons(review) {
  const words = "The signed result stands until you sign off again, which sends a correction.";
  if (review.state.is_signed) return button("Reopen to correct", () => withReason(review, "Reopen this result?", h("p", {}, words), "Reopen", "reopen"));
  return [button("Sign off", () => sign(review), { className: "primary" }), button("No score", () => signWithoutScore(review))];
}

// While a result is reopened, what was signed.
export function signedNotice({ signature, is_signed }) {
  return signature && !is_signed && h("p.notice.signed", {}, `Reopened. Last signed: ${signedInWords(signature)}.`);
}

function signedInWords({ score, reviewer, created }) {
  return `${inWords(score)} (${reviewer}, ${moment(created)})`;
}

async function sign(review) {
  if (!(await isReady(review))) return;
  const { revision, panel } = await get(`jobs/${review.job.id}/signing`);
  const title = review.state.signature ? "Sign off this correction?" : "Sign off this result as final?";
  await ask(title, [consequences(review), scores(panel), notes(panel)], "Sign off", () => review.change({ action: "sign_off" }, revision));
}

async function signWithoutScore(review) {
  if (!(await isReady(review))) return;
  const words = review.job.rescan_of ? "The rescan is set aside, and the earlier result stands." : "The result becomes final, with your reason in the place of a score.";
  await withReason(review, "Sign off with no score?", [consequences(review, false), h("p", {}, words)], "Sign off", "no_score");
}

async function isReady({ viewer, saving }) {
  await saving.queue;
  if (viewer.sketch) tell("An outline is still open. Finish or drop it first.");
  else if (saving.unsaved.size) tell("An edit is not saved. Try it again or discard it first.");
  else return true;
  return false;
}

function consequences({ job, state, session }, hasScore = true) {
  return [
    h("p", {}, h("strong", {}, job.name), job.accession ? `, accession ${job.accession}` : ", with no accession number", `. You sign as ${session.name}.`),
    state.signature && h("p.notice", {}, `This is a correction. It replaces what was signed: ${signedInWords(state.signature)}.`),
    job.rescan_of && hasScore && h("p.notice", {}, "This is a rescan. The slide's earlier signed result will be withdrawn."),
    job.conflicts.map(({ accession }) => h("p.fault", {}, `This same scan was also offered under the accession number ${accession}.`)),
    job.obstacle && h("p.fault", {}, sentence(job.obstacle)),
  ];
}

function withReason(review, title, content, label, action) {
  const [reason, { revision }] = [h("input", { required: true, maxLength: 500 }), review.state];
  return ask(title, [content, field("Reason", reason)], label, () => review.change({ action, reason: reason.value }, revision));
}
