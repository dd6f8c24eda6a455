// Dropped files, and which of them make a slide.

const IMAGE = /\.(svs|tiff?|btf|png|jpe?g|ndpi|mrxs|scn|bif|czi|vms|vmu|svslide|qptiff|bmp|gif|webp|heic|jp2|vsi|isyntax)$/i;
const TIFF = /^(II[*+]\0|MM\0[*+])/;
const SIDE_PICTURE = /[_ .-](label|macro|thumb(nail)?)\.(png|jpe?g|bmp)$/i;

export async function entriesOf(dataTransfer) {
  const items = [...dataTransfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  return (await Promise.all(dropped.map(walk))).flat();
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
// `pictureOf` names another slide, beside which it is probably a scanner's label or preview.
export async function slidesIn(entries) {
  // The companions that macOS writes on a foreign disk have their slides' endings.
  const hidden = entries.filter(({ file }) => file.name.startsWith("._") && file.size < 2 ** 20);
  const left = new Set(entries);
  hidden.forEach((each) => left.delete(each));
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
    const [start, marker] = await Promise.all([each.file.slice(0, 4).text(), each.file.slice(128, 132).text()]);
    if (/\.dcm$/i.test(each.path) || marker === "DICM") dicom.push(each);
    else if (IMAGE.test(each.path) || TIFF.test(start)) take(each.path, [each], () => each.file.name);
  }
  for (const folder of new Set(dicom.map(folderOf))) {
    const members = dicom.filter((each) => folderOf(each) === folder).sort((a, b) => b.file.size - a.file.size);
    const name = folder.split("/").at(-2) ?? "DICOM slide";
    take(folder || name, members, (path) => `${name}/${path.slice(folder.length)}`);
  }
  const byStem = new Map(slides.map(({ name }) => [name.replace(/\.\w+$/, ""), name]));
  for (const slide of slides.filter(({ name }) => SIDE_PICTURE.test(name))) {
    slide.pictureOf = byStem.get(slide.name.replace(SIDE_PICTURE, ""));
  }
  return { slides, unused: [...left, ...hidden].map(({ path }) => path) };
}
