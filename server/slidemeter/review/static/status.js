// A job's state and its deliveries, in words.

import { post } from "./api.js";
import { ask, button, counted, h, moment, section } from "./dom.js";

const OWED = { waiting: "waiting", held: "held", failed: "refused" };

export function stateOf(job) {
  const badge = (words, kind = "plain") => h(`span.badge.${kind}`, {}, words);
  if (job.withdrawn) return badge(job.is_removed ? "Removed" : job.superseded_by ? "Superseded" : "Withdrawn");
  if (job.signed_by) return badge(`Signed off by ${job.signed_by}`, "good");
  if (job.state === "running") {
    const done = job.tiles_total ? { value: job.tiles_done, max: job.tiles_total } : {};
    return h("progress", { "aria-label": "Scoring", ...done });
  }
  if (job.state === "failed") return badge("Failed", "bad");
  if (job.state !== "done") return badge(job.state === "queued" ? "Queued" : "Cancelled");
  if (job.was_signed) return badge("Reopened", "due");
  if (!job.score?.value) return badge("No score", "bad");
  return badge(job.revision ? "In review" : "To review", "due");
}

// What needs someone's attention, besides the state.
export function marksOf(job) {
  const owed = job.deliveries.filter((each) => each.is_owed);
  const mark = (words, kind) => h(`span.badge.${kind}`, {}, words);
  return [
    job.rescan_of && mark("Rescan", "warning"),
    job.rescan && mark("Has a rescan", "warning"),
    job.conflicts.length > 0 && mark("Accession conflict", "bad"),
    owed.length > 0 && mark(`Not sent, for ${age(owed.at(-1).created)}`, owed.some((each) => each.error) ? "bad" : "warning"),
    lastDeliveries(job).some((each) => each.given_up_by) && mark("Not sent, given up", "bad"),
  ];
}

// The last message to each destination. They come newest first.
export function lastDeliveries(job) {
  return [...new Map(job.deliveries.toReversed().map((each) => [each.destination, each])).values()];
}

function age(since) {
  const minutes = Math.floor((Date.now() / 1000 - since) / 60);
  if (minutes < 1) return "under a minute";
  if (minutes < 120) return counted(minutes, "minute");
  return minutes < 48 * 60 ? counted(Math.floor(minutes / 60), "hour") : counted(Math.floor(minutes / (24 * 60)), "day");
}

function fate({ is_owed, given_up_by, state, created, changed }) {
  if (is_owed) return `owed for ${age(created)} (${OWED[state]})`;
  if (given_up_by) return `given up by ${given_up_by}, ${moment(changed)}`;
  return `${state === "sent" ? "sent" : "dropped"} ${moment(changed)}`;
}

// Of the held messages, only those that follow a restore can be sent.
function resending({ given_up_by, state }) {
  return given_up_by ? "Send after all" : state === "held" ? "Confirm and send" : "Resend";
}

export function deliveryLine(delivery, session, refresh) {
  const path = `deliveries/${delivery.id}`;
  const resend = () => post(`${path}/resend`).then(refresh);
  const warning = h("p", {}, `${delivery.destination} will not get this result, unless someone sends it after all.`);
  const dismiss = () => ask("Give up on this message?", warning, "Give up", () => post(`${path}/dismiss`).then(refresh));
  return [
    h("span", {}, `${delivery.destination}: ${delivery.status}, ${fate(delivery)}. `),
    delivery.state !== "sent" && delivery.error && h("span.failed", {}, `${delivery.error} `),
    session.role !== "scanner" && delivery.can_resend && button(resending(delivery), resend, { "data-key": `resend ${delivery.id}` }),
    session.role === "admin" && delivery.is_owed && button("Give up", dismiss, { "data-key": `drop ${delivery.id}` }),
  ];
}

// Only what has arrived is under "Sent to".
export function deliveries(job, session, refresh) {
  const last = lastDeliveries(job);
  const unsent = job.deliveries.filter((each) => each.is_owed || (each.given_up_by && last.includes(each)));
  const sent = lastDeliveries({ deliveries: job.deliveries.filter(({ state }) => state === "sent") });
  const lines = (some) => h("ul.plain", {}, some.map((each) => h("li", {}, deliveryLine(each, session, refresh))));
  return [
    unsent.length > 0 && h("div.notice.unsent", {}, h("strong", {}, "Not sent"), lines(unsent)),
    sent.length > 0 && section("Sent to", lines(sent)),
  ];
}
