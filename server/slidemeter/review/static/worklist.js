// The list of jobs, and the results that have not reached the LIS.

import { download, get } from "./api.js";
import { button, counted, fill, h, isNews, keepLooking, moment } from "./dom.js";
import { handlingButtons } from "./handling.js";
import { deliveryLine, marksOf, stateOf } from "./status.js";
import { uploadArea } from "./upload.js";

// Kept while a job is open.
const filter = { search: "", unsigned: false, pages: [] };

export function showWorklist(main, session, signal) {
  const [rows, owed, givenUp, pager, offline] = [h("tbody"), h("div"), h("div"), h("p.buttons"), h("p.fault")];
  const hasChanged = isNews();
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    const query = { ...matching(), grouped: 1, ...(filter.pages.length && { before: filter.pages.at(-1) }) };
    let page, outbox;
    try {
      page = await get("jobs", query, signal);
      outbox = session.role !== "scanner" && (await get("deliveries", {}, signal));
    } catch (error) {
      return fill(offline, error.message);
    }
    fill(offline);
    if (turn < asked || !hasChanged([page, outbox, query])) return;
    const none = filter.search || filter.unsigned ? "No job matches." : "No slide has come in yet.";
    const lines = page.jobs.map((job, i) => row(job, page.jobs[i - 1], handlingButtons(job, session, refresh)));
    fill(rows, lines.length ? lines : h("tr", {}, h("td.quiet", { colSpan: 6 }, none)));
    if (outbox) {
      showMessages(owed, outbox.owed, outbox.counts.owed, "not yet delivered", session, refresh);
      showMessages(givenUp, outbox.given_up, outbox.counts.given_up, "given up", session, refresh);
    }
    fill(
      pager,
      filter.pages.length > 0 && button("Newer", () => refresh(filter.pages.pop())),
      page.next && button("Older", () => refresh(filter.pages.push(page.next))),
    );
  }

  function refilter() {
    Object.assign(filter, { search: search.value, unsigned: unsigned.checked, pages: [] });
    refresh();
  }

  const label = "Search by accession or name";
  const search = h("input", { type: "search", value: filter.search, placeholder: label, "aria-label": label, oninput: refilter });
  const unsigned = h("input", { type: "checkbox", checked: filter.unsigned, onchange: refilter });
  const headings = ["Accession", "Slide", "Assay", "Result", "State", "Submitted"];
  const asTable = button("Download as CSV", () => download(`jobs.csv?${new URLSearchParams(matching())}`, "worklist.csv"));
  const page = h("div.worklist");
  fill(
    page,
    h("div.bar", {}, h("h1", {}, "Worklist"), search, h("label", {}, unsigned, " Not signed off"), asTable),
    offline,
    uploadArea(page, session, refresh),
    owed,
    givenUp,
    h("table", {}, h("thead", {}, h("tr", {}, headings.map((each) => h("th", {}, each)))), rows),
    pager,
  );
  fill(main, page);
  search.focus();
  keepLooking(refresh, signal);
}

function matching() {
  return { search: filter.search, ...(filter.unsigned && { unsigned: 1 }) };
}

// An accession's slides follow each other, and only the first names it.
function row(job, above, buttons) {
  const { score } = job;
  const reason = job.withdrawn ?? (score ? score.reason : job.reason);
  const result = score?.value && [h("strong", {}, score.value), ` ${score.label}`, h("div.quiet", {}, score.scope)];
  const isFurther = job.accession && job.accession === above?.accession;
  return h(
    isFurther ? "tr.further" : "tr",
    {},
    h("td", {}, job.accession ? h(isFurther ? "span.unseen" : "strong", {}, job.accession) : h("span.quiet", {}, "none")),
    h("td", {}, h("a", { href: `#/jobs/${job.id}`, "data-key": job.id }, job.name), job.priority === "urgent" && h("span.badge.bad", {}, "Urgent")),
    h("td", {}, job.title),
    h("td", {}, result, reason && h(job.withdrawn ? "div.quiet" : "div.failed", {}, reason), job.obstacle && job.obstacle !== reason && h("div.failed", {}, job.obstacle)),
    h("td.marks", {}, stateOf(job), marksOf(job)),
    h("td", {}, h("div.quiet", {}, moment(job.submitted)), h("div.group.small", {}, buttons)),
  );
}

function showMessages(place, deliveries, count, fate, session, refresh) {
  const lines = deliveries.map((each) => {
    const link = h("a", { href: `#/jobs/${each.job}`, "data-key": `job ${each.id}` }, each.name);
    return h("li", {}, link, " ", each.accession && `(${each.accession}) `, deliveryLine(each, session, refresh));
  });
  const open = place.firstChild?.open ?? count < 4;
  const summary = h("summary", { "data-key": fate }, `${counted(count, "message")} ${fate}`);
  const rest = count > lines.length && h("p.quiet", {}, `${lines.length} of them are listed.`);
  fill(place, count > 0 && h("details.notice", { open }, summary, h("ul", {}, lines), rest));
}
