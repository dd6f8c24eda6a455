// The keyboard's commands in a review.

import { ask, h } from "./dom.js";

const SHORTCUTS = [
  ["Arrows, + and −", "Pan and zoom; in the gallery, go from cell to cell. With Shift, select a range"],
  ["H", "The whole slide"],
  ["Space", "Pick the cell at the centre, or put a corner or a cell there. With Shift, add to the selection"],
  ["S, I, X", "Draw round cells to select, an area to include, or one to exclude"],
  ["N, D, P", "Add a cell, redraw the selected one, or paint the tissue map"],
  ["Enter, Escape", "Close the outline, or drop it"],
  ["R, B", "Reject the selected cells, or bring them back"],
  ["Digits", "Give them that grade, or the first, second… class. In the gallery, this moves on"],
  ["U, Ctrl+Z", "Undo your last edit, or the last corner"],
  ["O, T, A", "Show or hide the overlay, the tissue map, or the artefacts"],
  ["V, G", "Go to the viewer, or to the gallery"],
];

export function listenToKeys(review) {
  const press = (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
    if (((event.ctrlKey || event.metaKey || event.altKey) && !isUndo) || event.target.closest("input, select, form") || review.body.closest("[inert]")) return;
    const command = commands(review, event)[isUndo ? "u" : event.key.toLowerCase()];
    if (!command) return;
    event.preventDefault();
    if (!event.repeat) command();
  };
  addEventListener("keydown", press, { signal: review.signal, capture: true });
}

function commands(review, event) {
  const { viewer, pointing } = review;
  const inViewer = {
    " ": () => pointing.point(viewer.view.getCenter(), event.shiftKey),
    enter: () => pointing.finish(),
  };
  const labels = pointing.tool === "move" ? review.labels : review.toolLabels;
  return {
    ...(event.target === viewer.osd.canvas ? inViewer : {}),
    ...Object.fromEntries(labels.map((label) => [label.digit, () => review.give(label)])),
    r: () => review.onSelected("Reject", { action: "reject" }),
    b: () => review.onSelected("Bring back", { action: "restore" }),
    u: () => review.undo(),
    s: () => review.use("select"),
    i: () => review.use("include"),
    x: () => review.use("exclude"),
    n: () => review.use("add"),
    d: () => review.use("redraw"),
    p: () => review.use("paint"),
    o: () => review.toggle("overlay"),
    t: () => review.toggle("classes"),
    a: () => review.toggle("artefacts"),
    h: () => viewer.osd.viewport.goHome(),
    v: () => viewer.osd.canvas.focus(),
    g: () => viewer.shows.gallery && review.gallery?.enter(),
    escape: () => (pointing.tool === "move" ? review.select([]) : pointing.use("move")),
    "?": showShortcuts,
  };
}

export function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, effect]) => h("tr", {}, h("th.tight", {}, keys), h("td", {}, effect)));
  ask("Keys", h("table", {}, rows), "Close");
}
