// What can be done to a job as a whole: cancel, remove, score again, and correct its accession.

import { call, post, sentence } from "./api.js";
import { ask, button, field, h, moment } from "./dom.js";
import { optionFields } from "./options.js";

// `done(job)` is given the job that now has the slide, or nothing if it is removed.
export function handlingButtons(job, session, done) {
  if (session.role === "scanner" || job.is_removed) return [];
  const [path, isEnded] = [`jobs/${job.id}`, !["queued", "running"].includes(job.state)];
  const own = (label, act) => button(label, act, { "data-key": `${label} ${job.id}` });
  const cancel = () => ask(`Cancel the scoring of ${job.name}?`, h("p", {}, "It can be scored again later, with no new upload."), "Stop scoring", () => post(`${path}/cancel`).then(done));
  const removal = h("p", {}, "Whatever the LIS has of it is withdrawn. This cannot be undone, and its files and edits are deleted within a week.");
  const remove = () => ask(`Remove ${job.name}?`, removal, "Remove", () => call("DELETE", path).then(() => done()));
  return [
    !isEnded && own("Cancel", cancel),
    isEnded && !job.withdrawn && own("Score again with…", () => scoreAgain(job, session, done)),
    isEnded && (job.withdrawn || !job.was_signed) && own("Remove", remove),
  ];
}

function scoreAgain(job, session, done) {
  const options = optionFields(session, "Scale in µm per pixel", job);
  const fate = job.was_signed
    ? "The signed result stands. A new one of the same assay takes its place when it is signed off."
    : "A new job takes this one's place, without its edits.";
  return ask(`Score ${job.name} again`, [h("p", {}, fate), options.fields], "Score again", () => post(`jobs/${job.id}/again`, options.read()).then(done));
}

export function accessionButton(job, done) {
  return button(job.accession ? "Correct accession" : "Add accession number", () => askAccession(job, done, job));
}

function askAccession(job, done, given) {
  const accession = h("input", { required: true, maxLength: 200, value: given.accession });
  const slide = h("input", { maxLength: 200, value: given.slide_id || given.name });
  const content = job.accession
    ? [h("p", {}, `The result under ${job.accession} is withdrawn from the LIS, and issued under the new number with its edits and sign-off. So is every other job of this scan.`), field("Accession number", accession), field("Slide", slide)]
    : [h("p", {}, `Results of ${job.name} go to the LIS under this number at once.`), field("Accession number", accession)];
  const save = () => post(`jobs/${job.id}/accession`, { accession: accession.value, ...(job.accession && { slide_id: slide.value }) }).then(done);
  return ask(job.accession ? "Correct the accession number" : "Accession number", content, "Save", save);
}

// What a reviewer must know of a job before they rely on it.
export function notices(job, session, done) {
  const link = (id, words) => h("a", { href: `#/jobs/${id}` }, words);
  const conflict = (other) =>
    h(
      "div.fault",
      {},
      h("p", {}, `This same scan was offered as ${other.name}, accession ${other.accession}, on ${moment(other.created)}. Its result is still under ${job.accession || "no accession number"}.`),
      session.role !== "scanner" &&
        h("p.buttons.start", {}, button(`Correct to ${other.accession}`, () => askAccession(job, done, other)), button("Keep as it is", () => call("DELETE", `jobs/${job.id}/conflicts`).then(done))),
    );
  return [
    job.withdrawn && h("p.fault", {}, `This result does not stand: ${job.withdrawn}. `, job.superseded_by && link(job.superseded_by, "The job that replaces it")),
    job.conflicts.map(conflict),
    job.obstacle && !job.withdrawn && h("p.fault", {}, sentence(job.obstacle)),
    job.rescan_of && h("p.notice", {}, "This is a rescan. It sends nothing, and ", link(job.rescan_of, "the signed result"), " stands until you sign this one off."),
    job.rescan && h("p.notice", {}, "This slide has ", link(job.rescan, "a rescan"), ", which replaces this result once it is signed off."),
    job.note && h("p.quiet", {}, job.note),
  ];
}
