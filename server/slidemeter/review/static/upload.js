// Dropped files: which of them make a slide, and sending them.

import { call, post } from "./api.js";
import { ask, button, field, fill, h, tell } from "./dom.js";

const CHUNK_BYTES = 8 * 2 ** 20;
const TRIES = 8;
const IMAGE = /\.(svs|tiff?|btf|png|jpe?g|ndpi|mrxs|scn|bif|czi|vms|vmu|svslide|qptiff|bmp|gif|webp|heic|jp2|vsi|isyntax)$/i;
const LABEL_PICTURE = /[_ .-](label|macro|thumb(nail)?)\.\w+$/i;

// It outlives the worklist, so that an upload goes on while a job is reviewed.
const sending = h("ul.sending");
let queue = Promise.resolve();
addEventListener("beforeunload", (event) => sending.querySelector("progress") && event.preventDefault());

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
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const dropped = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
    await offer((await Promise.all(dropped.map(walk))).flat(), session, refresh);
  };
  return [area, sending];
}

async function walk(entry) {
  if (entry instanceof File) return [{ path: entry.name, file: entry }];
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    found.push(...(await Promise.all(some.map(walk))).flat());
  }
  return found;
}

// A slide is its entries, the main file first, with paths from the main file's folder.
async function slidesIn(entries) {
  const left = new Set(entries.filter(({ file }) => !file.name.startsWith(".")));
  const folderOf = ({ path }) => path.slice(0, path.lastIndexOf("/") + 1);
  const slides = [];
  const take = (name, members, base) => {
    members.forEach((each) => left.delete(each));
    slides.push({ name, files: members.map(({ path, file }) => ({ path: base(path), file })) });
  };
  for (const main of [...left].filter(({ path }) => /\.(mrxs|vms|vmu)$/i.test(path))) {
    const [stem, folder] = [main.path.replace(/\.\w+$/, ""), folderOf(main)];
    const listing = /\.mrxs$/i.test(main.path) ? null : await main.file.slice(0, 2 ** 20).text();
    const named = new Set(listing?.split("\n").map((line) => folder + line.split("=")[1]?.trim()));
    const parts = [...left].filter(({ path }) => (listing === null ? path.startsWith(`${stem}/`) : named.has(path)));
    take(main.path, [main, ...parts], (path) => path.slice(folder.length));
  }
  const dicom = [];
  for (const each of [...left]) {
    if (IMAGE.test(each.path)) {
      if (!LABEL_PICTURE.test(each.path)) take(each.path, [each], () => each.file.name);
    } else if (/\.dcm$/i.test(each.path) || (await each.file.slice(128, 132).text()) === "DICM") {
      dicom.push(each);
    }
  }
  for (const folder of new Set(dicom.map(folderOf))) {
    const members = dicom.filter((each) => folderOf(each) === folder).sort((a, b) => b.file.size - a.file.size);
    const name = folder.split("/").at(-2) ?? "DICOM slide";
    take(folder || name, members, (path) => `${name}/${path.slice(folder.length)}`);
  }
  return { slides, unused: left.size };
}

async function offer(entries, session, refresh) {
  const { slides, unused } = await slidesIn(entries);
  if (!slides.length) return tell("None of those files is a slide (SVS, TIFF, DICOM, NDPI, MRXS, PNG, JPEG and others).");
  const choices = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));
  const cutoffs = h("select");
  const onchange = () => {
    const names = session.cutoffs[assay.value];
    fill(cutoffs, choices([["", "None"], ...names.map((name) => [name, name])]));
    cutoffs.disabled = !names.length;
  };
  const assay = h("select", { onchange }, choices(Object.entries(session.assays)));
  onchange();
  const mpp = h("input", { inputMode: "decimal", pattern: "\\s*\\d*[.,]?\\d+\\s*", placeholder: "as the file states" });
  // A barcode reader ends with Enter, which must not send the slides that follow.
  const moveOn = (i) => (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    (accessions[i + 1] ?? assay).focus();
  };
  const accessions = slides.map((_, i) => h("input", { maxLength: 200, placeholder: "accession number", onkeydown: moveOn(i) }));
  const content = [
    h("div.scrolls", {}, slides.map((slide, i) => field(slide.name, accessions[i]))),
    h("p.quiet", {}, "A result with no accession number, here or in a DICOM header, is held and not sent to the LIS."),
    unused > 0 && h("p.quiet", {}, `${unused} other file(s), such as pictures of labels, are not sent.`),
    field("Assay", assay),
    field("Cut-offs, for a marked tumour", cutoffs),
    field("Scale in µm per pixel", mpp),
  ];
  await ask(`Score ${slides.length} slide${slides.length > 1 ? "s" : ""}`, content, "Upload", async () => {
    const options = { assay: assay.value, cutoffs: cutoffs.value };
    if (mpp.value) options.mpp = Number(mpp.value.replace(",", "."));
    await post("jobs", { options, validate_only: true });
    slides.forEach((slide, i) => enqueue(slide, { ...options, accession: accessions[i].value.trim() }, refresh));
  });
}

function enqueue(slide, options, refresh, key = crypto.getRandomValues(new Uint32Array(4)).join("-")) {
  const bar = h("progress", { value: 0, max: slide.files.reduce((sum, { file }) => sum + file.size, 0) || 1 });
  const line = h("li", {}, slide.name, bar);
  sending.append(line);
  queue = queue.then(async () => {
    try {
      await insisting(() => send(slide.files, key, options, bar));
      line.remove();
      refresh();
    } catch (error) {
      const again = () => enqueue(slide, options, refresh, key, line.remove());
      fill(line, slide.name, h("span.failed", {}, error.message), button("Try again", again), button("Close", () => line.remove()));
    }
  });
}

async function send(files, key, options, bar) {
  const declared = files.map(({ path, file }) => ({ path, size_bytes: file.size }));
  const { received_bytes: received } = await post("uploads", { idempotency_key: key, files: declared });
  bar.value = received.reduce((sum, bytes) => sum + bytes, 0);
  for (const [place, { file }] of files.entries()) {
    for (let offset = received[place]; offset < file.size; offset += CHUNK_BYTES) {
      const chunk = file.slice(offset, offset + CHUNK_BYTES);
      await call("PUT", `uploads/${key}/${place}?offset=${offset}`, chunk);
      bar.value += chunk.size;
    }
  }
  await post("jobs", { idempotency_key: key, options });
}

// Through a break in the network. The upload goes on from where it was.
async function insisting(attempt) {
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (tries === TRIES || ![0, 503].includes(error.status)) throw error;
      await new Promise((resolve) => setTimeout(resolve, 1000 * tries));
    }
  }
}
