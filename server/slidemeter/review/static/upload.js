// Offering slides: where they are dropped, and the dialog that says whose they are.

import { call, post } from "./api.js";
import { ask, button, counted, fill, h, tell } from "./dom.js";
import { entriesOf, slidesIn } from "./files.js";
import { optionFields } from "./options.js";
import { enqueue, sending } from "./sending.js";

const HEADER_BYTES = 2 ** 19;

export function uploadArea(page, session, refresh) {
  const chosen = ({ target }) => {
    const entries = [...target.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
    target.value = "";
    return offer(entries, session, refresh);
  };
  const files = h("input", { type: "file", multiple: true, hidden: true, onchange: chosen });
  const folder = h("input", { type: "file", webkitdirectory: true, hidden: true, onchange: chosen });
  const pickers = [button("Choose files", () => files.click()), button("Choose a folder", () => folder.click())];
  const area = h("div.drop", {}, h("span", {}, "Drop slides here, or a DICOM slide's folder"), pickers, files, folder);
  page.ondragover = () => area.classList.add("over");
  page.ondragleave = () => area.classList.remove("over");
  page.ondrop = async ({ dataTransfer }) => {
    area.classList.remove("over");
    await offer(await entriesOf(dataTransfer), session, refresh);
  };
  return [area, sending];
}

async function offer(entries, session, refresh) {
  const { slides, unused } = await slidesIn(entries);
  if (!slides.length) {
    const names = unused.slice(0, 5).join(", ") + (unused.length > 5 ? ` and ${unused.length - 5} more` : "");
    return tell(`Not a slide (SVS, TIFF, DICOM, NDPI, MRXS, PNG, JPEG and others): ${names || "an empty folder"}.`);
  }
  const isBatch = slides.length > 1;
  const options = optionFields(session, isBatch ? "Scale in µm per pixel, only for files that state none" : "Scale in µm per pixel");
  // A barcode reader ends with Enter, which must not send the slides that follow.
  const moveOn = (i) => (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    (lines.slice(i + 1).find(({ tick }) => tick.checked)?.accession ?? options.first).focus();
  };
  const lines = slides.map((slide, i) => ({
    slide,
    tick: h("input", { type: "checkbox", checked: !slide.pictureOf }),
    accession: h("input", { maxLength: 200, placeholder: "accession number", "aria-label": `Accession number of ${slide.name}`, autofocus: !i, onkeydown: moveOn(i) }),
    fault: h("div.failed"),
  }));
  const line = ({ slide, tick, accession, fault }) => [
    h("div.field", {}, h("label", {}, tick, " ", slide.name), accession),
    slide.pictureOf && h("div.quiet", {}, `Not ticked, as it looks like a label or preview of ${slide.pictureOf}.`),
    fault,
  ];
  const content = [
    h("div.scrolls", {}, lines.map(line)),
    h("p.quiet", {}, "A result with no accession number, here or in a DICOM header, is held and not sent to the LIS."),
    unused.length > 0 && h("p.quiet.scrolls.low", {}, `Not sent, as no slide: ${unused.join(", ")}`),
    options.fields,
  ];
  await ask(`Score ${counted(slides.filter(({ pictureOf }) => !pictureOf).length, "slide")}`, content, "Upload", async () => {
    const ticked = lines.filter(({ tick }) => tick.checked);
    if (!ticked.length) throw new Error("Tick a slide to send.");
    const shared = { ...options.read(), mpp_is_fallback: isBatch };
    await post("jobs", { options: shared, validate_only: true });
    const refused = (await Promise.all(ticked.map(isRefused))).filter(Boolean);
    if (refused.length) throw new Error(`Nothing was sent: check the accession number of ${counted(refused.length, "slide")}.`);
    for (const { slide, accession } of ticked) enqueue(slide, { ...shared, accession: accession.value.trim() }, refresh);
  });
}

// Asks before a long upload whether the slide's header contradicts its accession number.
async function isRefused({ slide, accession, fault }) {
  const query = new URLSearchParams({ accession: accession.value.trim() });
  try {
    await call("POST", `headers?${query}`, slide.files[0].file.slice(0, HEADER_BYTES));
    fill(fault);
    return false;
  } catch (error) {
    fill(fault, error.message).scrollIntoView({ block: "nearest" });
    return true;
  }
}
