// One case in the viewer, with the reader's own marks, and the model's in an assisted round.

import { asUserQuery, get } from "../api.js";
import { fill, h } from "../dom.js";
import { COLOURS, paintArea, paintLayer, paintObjects, paintSelection, paintSketch, prepared, scaleBar } from "../painting.js";
import { Viewer, mapKeys, objectKeys } from "../viewer.js";

const LABEL_COLOURS = ["#00b8d9", "#12a150", "#d9a300", "#f06400", "#c0118c", "#6741d9", "#0b57d0", "#7a4b12", "#10202e"];
const POINT_UM = 4;

export const colourOf = (task, label) => LABEL_COLOURS[Math.max(task.marks.labels.indexOf(label), 0)];

export class Frame extends Viewer {
  parts = [];
  // The entries that are on their way to the server.
  pending = [];

  // `shown` is what the server has of the case at `path`.
  constructor(study, path, shown, signal) {
    super(null, new Set(), signal);
    Object.assign(this, { study, path, shown, saved: new Map(shown.marks.map((mark) => [mark.id, mark])) });
    this.state = { images: [shown.image], assay: { is_outlined: study.task.marks?.shape === "outline" } };
  }

  open() {
    const [{ width_px: width, height_px: height }, tileSize] = [this.image, this.shown.tile_px];
    const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / tileSize)), 0);
    const getTileUrl = (level, x, y) => `api/${this.path}/tiles/${maxLevel - level}/${x}/${y}.jpg?${asUserQuery()}`;
    this.osd.addOnceHandler("open", () => {
      this.osd.world.getItemAt(0).addHandler("fully-loaded-change", ({ fullyLoaded }) => (this.element.dataset.drawn = fullyLoaded));
      this.showField(true);
    });
    this.osd.addOnceHandler("tile-loaded", () => (this.hasPicture = true));
    this.osd.open({ width, height, tileSize, minLevel: 0, maxLevel, getTileUrl });
  }

  // The case may be the hidden next one, so it is for the sitting to say so.
  tileFailed() {
    this.hasFailed = true;
    this.onfail();
  }

  showField(isAtOnce = false) {
    if (!this.fieldDue) return;
    const [left, top, right, bottom] = this.fieldDue;
    const [width, height, { viewport }] = [right - left, bottom - top, this.osd];
    viewport.fitBoundsWithConstraints(viewport.imageToViewportRectangle(left - width / 5, top - height / 5, 1.4 * width, 1.4 * height), isAtOnce);
  }

  acknowledge(entry) {
    apply(this.saved, entry);
    if (entry.action === "answer") this.shown.answer = entry;
    if (entry.action === "fields") this.shown.fields_done = entry.done;
  }

  get marks() {
    const marks = new Map(this.saved);
    for (const entry of this.pending) apply(marks, entry);
    return [...marks.values()];
  }

  get fieldsDone() {
    return this.pending.findLast(({ action }) => action === "fields")?.done ?? this.shown.fields_done;
  }

  // The field to finish next, unless the finished ones hold every outline, and enough.
  get fieldDue() {
    const { marks, fieldsDone, shown } = this;
    const isFinished = ([x, y]) => shown.fields.slice(0, fieldsDone).some(([left, top, right, bottom]) => left <= x && x <= right && top <= y && y <= bottom);
    const isEnough = () => marks.length >= this.study.task.marks.count && marks.every(({ points }) => points.some(isFinished));
    return fieldsDone < shown.fields.length && !isEnough() ? shown.fields[fieldsDone] : null;
  }

  // The reader's marks, which alone can be picked.
  get objects() {
    const { marks } = this;
    const spans = (axis) => marks.map(({ points }) => [Math.min, Math.max].map((end) => end(...points.map((point) => point[axis]))));
    const [across, down] = [spans(0), spans(1)];
    const radius = (i) => (across[i][1] - across[i][0] + down[i][1] - down[i][0]) / 4 || POINT_UM / this.image.mpp;
    const middle = ([low, high]) => (low + high) / 2;
    return { id: marks.map(({ id }) => id), x: across.map(middle), y: down.map(middle), radius_px: marks.map((_, i) => radius(i)) };
  }

  async load() {
    if (!this.study.is_assisted || this.signal.aborted || !this.osd.world.getItemCount()) return;
    this.loading?.abort();
    const { signal } = (this.loading = new AbortController());
    const { x, y, width, height } = this.view;
    const { parts } = await get(`${this.path}/overlay`, { left: x, top: y, right: x + width, bottom: y + height, px: this.px }, signal);
    await Promise.all(parts.map(prepared));
    if (signal.aborted || this.signal.aborted) return;
    this.parts = parts;
    this.paint();
  }

  paint() {
    if (!this.osd.world.getItemCount()) return;
    const { canvas, view, px } = this;
    canvas.width = this.slide.clientWidth * devicePixelRatio;
    canvas.height = this.slide.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio / px, devicePixelRatio / px);
    context.translate(-view.x, -view.y);
    const parts = this.shows.overlay ? this.parts : [];
    for (const part of parts) paintModel(context, px, part);
    paintArea(context, px, new Path2D(this.shown.region_path), "include");
    paintGrid(context, px, this.shown.fields, this.fieldsDone, this.fieldDue);
    for (const mark of this.marks) paintMark(context, px, mark, colourOf(this.study.task, mark.label), POINT_UM / this.image.mpp);
    if (this.selection.size) paintSelection(context, px, this.objects, this.selection);
    for (const each of this.unsaved) paintSketch(context, px, { ...each, kind: "unsaved", isClosed: true });
    if (this.sketch) paintSketch(context, px, this.sketch);
    this.element.dataset.whole = view.width + 2 * px >= this.image.width_px && view.height + 2 * px >= this.image.height_px;
    this.explain(parts[0]);
  }

  explain(part) {
    fill(
      this.legend,
      part && [
        h("strong", {}, "Model:"),
        part.objects ? objectKeys(part.styles, part.objects) : part.styles.length > 0 && h("span.quiet", {}, "zoom in to see its cells"),
        mapKeys(part.class_colours),
      ],
    );
    const { width, label } = scaleBar(this.px * this.image.mpp);
    fill(this.bar, label, h("i", { style: { width: `${width}px` } }));
  }
}

function apply(marks, entry) {
  if (entry.action === "mark") marks.set(entry.id, entry);
  if (entry.action === "unmark") marks.delete(entry.id);
}

function paintModel(context, px, { shift, box, classes, objects, styles, shape_pixel_px: shapePixel }) {
  context.save();
  context.translate(...shift);
  context.beginPath();
  context.rect(...box);
  context.clip();
  // The reader must still see the cells through the map.
  context.globalAlpha = 0.6;
  paintLayer(context, classes);
  context.globalAlpha = 1;
  if (objects) paintObjects(context, px, objects, new Map(styles.map((style) => [style.key, style])), shapePixel);
  context.restore();
}

// Finished fields are veiled, and the one in hand has a wide border.
function paintGrid(context, px, fields, done, due) {
  const rectangle = ([left, top, right, bottom]) => [left, top, right - left, bottom - top];
  Object.assign(context, { strokeStyle: "#000", fillStyle: "#ffffff55", lineWidth: px });
  for (const field of fields.slice(0, done)) context.fillRect(...rectangle(field));
  for (const field of fields) context.strokeRect(...rectangle(field));
  Object.assign(context, { strokeStyle: COLOURS.select, lineWidth: 3 * px });
  if (due) context.strokeRect(...rectangle(due));
}

// A point is a filled dot with its grade, so that it cannot be taken for one of the model's rings.
function paintMark(context, px, { points, label }, colour, pointPx) {
  const [[x, y], isPoint, radius] = [points[0], points.length === 1, Math.min(Math.max(pointPx, 3 * px), 9 * px)];
  const path = new Path2D(isPoint ? "" : `M${points.join(" ")}z`);
  if (isPoint) path.arc(x, y, radius, 0, 2 * Math.PI);
  for (const [strokeStyle, width] of [["#fff", 3], [colour, 1.5]]) {
    Object.assign(context, { strokeStyle, lineWidth: width * px, lineJoin: "round" });
    context.stroke(path);
  }
  if (!isPoint) return;
  context.fillStyle = colour;
  context.fill(path);
  Object.assign(context, { fillStyle: "#fff", font: `700 ${12 * px}px system-ui`, textAlign: "center", textBaseline: "middle" });
  if (radius > 6 * px) context.fillText(label, x, y + px);
}
