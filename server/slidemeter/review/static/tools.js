// The bars over the slide: tools, what they or the selection can do, and layers.

import { button, h } from "./dom.js";
import { showShortcuts } from "./keys.js";

export function toolsOf({ assay }) {
  const hasObjects = assay.styles.length > 0;
  return {
    move: "Move",
    ...(hasObjects && { select: "Select many" }),
    include: "Include",
    exclude: "Exclude",
    ...(assay.has_cells && { add: "Add" }),
    ...(assay.paints.length > 0 && { paint: "Paint" }),
  };
}

export function toolBar(review) {
  const { viewer, pointing, canEdit, state } = review;
  const tool = ([key, label]) => button(label, () => review.use(key), { "aria-pressed": pointing.tool === key, disabled: !canEdit && key !== "move" });
  const crops = state.images.map(({ name }, i) => h("option", { selected: i === viewer.crop }, name));
  const onchange = ({ target }) => {
    viewer.open(target.selectedIndex);
    review.select([]);
  };
  return [
    crops.length > 1 && h("select", { "aria-label": "Image", "data-key": "crop", disabled: Boolean(viewer.sketch), onchange }, crops),
    h("span.group", {}, Object.entries(toolsOf(state)).map(tool)),
    button("Undo", () => review.undo(), { disabled: !canEdit || !(state.undoable || viewer.sketch), title: state.undoable ?? "" }),
    h("span.group.end", {}, review.gallery && button("Gallery", () => review.toggle("gallery"), { "aria-pressed": viewer.shows.gallery }), button("Keys", showShortcuts)),
  ];
}

export function actionBar(review) {
  const { viewer, pointing, selection, canEdit, state } = review;
  const label = (each, properties) => button(each.name, () => review.give(each), { title: `Key ${each.digit}`, ...properties });
  if (pointing.tool !== "move") {
    const chosen = viewer.sketch?.given ? [] : review.toolLabels.map((each) => label(each, { "aria-pressed": each.name === review.toolLabel.name }));
    return [
      chosen.length > 0 && h("span.group", {}, chosen),
      h("span.quiet", {}, hint(pointing, viewer.sketch)),
      viewer.sketch && h("span.group.end", {}, button("Finish", () => pointing.finish()), button("Drop it", () => pointing.use("move"))),
    ];
  }
  if (!canEdit) return h("span.quiet", {}, state.is_signed ? "The result is signed off, and cannot be edited until it is reopened." : "This result cannot be edited.");
  if (!selection.size) return h("span.quiet", {}, state.assay.styles.length ? `Click a ${state.assay.noun} to correct it, or take a tool.` : "Take a tool to correct the map.");
  return [
    h("span", {}, `${selection.size.toLocaleString("en")} selected`),
    h(
      "span.group",
      {},
      button("Reject", () => review.onSelected("Reject", { action: "reject" })),
      button("Bring back", () => review.onSelected("Bring back", { action: "restore" })),
      review.canRedraw && button("Redraw", () => review.use("redraw")),
    ),
    h("span.group", {}, review.labels.map((each) => label(each))),
  ];
}

function hint(pointing, sketch) {
  if (sketch?.isClosed) return "Drag the outline into shape, and press Enter.";
  if (sketch) return "Double-click or Enter closes it.";
  return pointing.marksPoints ? "Click each missed cell." : "Drag round it, or click its corners.";
}

export function layerBar(review) {
  const { viewer, state } = review;
  const layer = (key, label) => button(label, () => review.toggle(key), { "aria-pressed": viewer.shows[key] });
  const hasMap = Object.keys(state.class_colours).length > 0;
  return [
    h("span.group", {}, button("−", () => viewer.zoom(0.5), { "aria-label": "Zoom out" }), button("+", () => viewer.zoom(2), { "aria-label": "Zoom in" }), button("Fit", () => viewer.osd.viewport.goHome())),
    h("span.group", {}, layer("overlay", "Overlay"), hasMap && layer("classes", state.assay.paints.length ? "Tissue map" : "Map"), layer("artefacts", "Artefacts")),
  ];
}
