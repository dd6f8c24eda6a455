// One job: its progress, and then its review.

import { get } from "./api.js";
import { fill, h, isNews, keepLooking } from "./dom.js";
import { accessionButton, handlingButtons, notices } from "./handling.js";
import { Review } from "./review.js";
import { deliveries, marksOf, stateOf } from "./status.js";

export function showJob(main, id, session, signal) {
  const [heading, body, offline] = [h("div.bar.heading"), h("div.waiting"), h("p.fault")];
  const hasChanged = isNews();
  let review = null;

  function done(job) {
    if (job?.id === id) return refresh();
    location.hash = job ? `#/jobs/${job.id}` : "#/";
  }

  async function refresh() {
    try {
      const job = await get(`jobs/${id}`, {}, signal);
      const isNew = hasChanged(job);
      if (isNew) entitle(job);
      if (job.state === "done") {
        review ??= new Review(body, session, signal, refresh, done);
        await review.follow(job);
        if (isNew) review.describe();
      } else if (isNew) {
        const reason = job.reason !== job.withdrawn && job.reason;
        fill(body, h("p", {}, job.title), reason && h("p.fault", {}, reason), notices(job, session, done), deliveries(job, session, refresh));
      }
      fill(offline);
    } catch (error) {
      fill(offline, error.message);
    }
  }

  function entitle(job) {
    document.title = `${job.name} · Slidemeter`;
    const facts = { Accession: job.accession, Slide: job.slide_id, Order: job.order?.placer, Patient: job.order?.patient_id };
    fill(
      heading,
      h("a", { href: "#/", "data-key": "back" }, "← Worklist"),
      h("h1", {}, job.name),
      Object.entries(facts).map(([label, value]) => value && h("span", {}, `${label} ${value}`)),
      h("span", {}, stateOf(job), marksOf(job)),
      h("span.group.end.small", {}, session.role !== "scanner" && !job.withdrawn && accessionButton(job, done), handlingButtons(job, session, done)),
    );
  }

  fill(main, h("div.job", {}, heading, offline, body));
  keepLooking(refresh, signal);
}
