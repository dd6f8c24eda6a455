// The slide in OpenSeadragon, with what lies over it. Places are level-0 pixels.

import { get } from "./api.js";
import { fill, h, tell } from "./dom.js";
import { COLOURS, REJECTED, paintArea, paintHeat, paintLabel, paintLayer, paintObjects, paintSelection, paintSketch, prepared, scaleBar } from "./painting.js";

const CELL_VIEW_UM_PER_PX = 0.2;
const CLOSE_UM_PER_PX = 0.7;
const PANNING_KEYS = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "+", "=", "-", "_"];

// In a legend, objects are rings and a map's classes are squares, as they may share a colour.
export function objectKeys(styles, objects) {
  const seen = styles.filter(({ key }) => objects.style.includes(key));
  return seen.map(({ colour, label }) => h("span", {}, h("i.ring", { style: { borderColor: colour } }), label));
}

export function mapKeys(colours) {
  return Object.entries(colours).map(([name, rgb]) => h("span", {}, h("i", { style: { background: `rgb(${rgb.slice(0, 3)})` } }), name));
}

export class Viewer {
  crop = 0;
  shows = { overlay: true, classes: true, artefacts: true, gallery: true };
  overlay = null;
  sketch = null;
  unsaved = [];

  constructor(job, selection, signal) {
    Object.assign(this, { job, selection, signal });
    [this.slide, this.canvas, this.legend, this.bar] = [h("div.slide"), h("canvas"), h("div.legend"), h("div.scale")];
    this.element = h("div.viewer", {}, this.slide, this.canvas, h("div.cross"), this.legend, this.bar);
  }

  // Once its element is in the page.
  start() {
    this.osd = OpenSeadragon({
      element: this.slide,
      drawer: "canvas",
      showNavigationControl: false,
      showNavigator: true,
      navigatorSizeRatio: 0.16,
      navigatorAutoFade: false,
      navigatorOpacity: 1,
      navigatorBackground: "#fff",
      navigatorDisplayRegionColor: COLOURS.include,
      animationTime: matchMedia("(prefers-reduced-motion)").matches ? 0 : 0.4,
      maxZoomPixelRatio: 4 * devicePixelRatio,
      imageLoaderLimit: 4,
      timeout: 120000,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: false },
    });
    this.osd.canvas.setAttribute("role", "application");
    this.osd.canvas.setAttribute("aria-label", "Slide. Arrows pan, plus and minus zoom, and Space picks the centre.");
    this.osd.addHandler("canvas-key", (event) => {
      event.preventDefaultAction = !PANNING_KEYS.includes(event.originalEvent.key);
    });
    for (const name of ["viewport-change", "after-resize", "open"]) this.osd.addHandler(name, () => this.moved());
    this.osd.addHandler("tile-load-failed", () => this.signal.aborted || this.tileFailed());
    this.signal.addEventListener("abort", () => this.osd.destroy());
  }

  tileFailed() {
    tell("A part of the slide could not be read.");
  }

  show(state) {
    const isFirst = !this.state;
    this.state = state;
    this.styles = new Map([...state.assay.styles, REJECTED].map((style) => [style.key, style]));
    this.areas = state.areas.map((each) => ({ ...each, path: new Path2D(each.area) }));
    if (isFirst) this.open(0);
    else this.load();
  }

  open(crop) {
    Object.assign(this, { crop, overlay: null, sketch: null });
    const { width_px: width, height_px: height } = this.image;
    const [tileSize, tiles] = [this.state.tile_px, `api/jobs/${this.job.id}/tiles/${crop}`];
    const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / tileSize)), 0);
    const getTileUrl = (level, x, y) => `${tiles}/${maxLevel - level}/${x}/${y}.jpg`;
    this.osd.open({ width, height, tileSize, minLevel: 0, maxLevel, getTileUrl });
    this.onopen?.();
  }

  goTo({ crop, x, y }) {
    this.inCrop(crop, (viewport) => {
      viewport.zoomTo(viewport.imageToViewportZoom(Math.min(this.image.mpp / CELL_VIEW_UM_PER_PX, 4)), null, true);
      viewport.panTo(viewport.imageToViewportCoordinates(x, y), true);
    });
  }

  showArea({ crop, box: [left, top, right, bottom] }) {
    const [width, height] = [right - left, bottom - top];
    const around = [left - width / 4, top - height / 4, 1.5 * width, 1.5 * height];
    this.inCrop(crop, (viewport) => viewport.fitBoundsWithConstraints(viewport.imageToViewportRectangle(...around)));
  }

  inCrop(crop, move) {
    if (crop === this.crop) return move(this.osd.viewport);
    this.osd.addOnceHandler("open", () => move(this.osd.viewport));
    this.open(crop);
  }

  zoom(factor) {
    this.osd.viewport.zoomBy(factor).applyConstraints();
  }

  get image() {
    return this.state.images[this.crop];
  }

  get view() {
    return this.osd.viewport.viewportToImageRectangle(this.osd.viewport.getBounds(true));
  }

  // Level-0 pixels per screen pixel.
  get px() {
    return this.view.width / this.slide.clientWidth;
  }

  // From further out, the heat map takes the objects' place.
  get wantsObjects() {
    const limit = this.state.assay.objects_up_to_mpp;
    const hasHeat = this.state.heat?.squares.some(([crop]) => crop === this.crop);
    return limit !== null && (!hasHeat || this.px * this.image.mpp <= limit);
  }

  // Those that can be seen, and so picked.
  get objects() {
    return (this.shows.overlay && this.wantsObjects && this.overlay?.objects) || null;
  }

  moved() {
    this.paint();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.load(), 60);
  }

  async load() {
    if (this.signal.aborted || !this.osd.world.getItemCount()) return;
    this.loading?.abort();
    const { signal } = (this.loading = new AbortController());
    const [{ x, y, width, height }, { crop, wantsObjects }] = [this.view, this];
    const query = { crop, left: x, top: y, right: x + width, bottom: y + height, objects: +wantsObjects };
    this.element.setAttribute("aria-busy", true);
    const overlay = await prepared(await get(`jobs/${this.job.id}/overlay`, query, signal));
    if (signal.aborted || this.signal.aborted || crop !== this.crop) return;
    this.overlay = { ...overlay, isCrowded: wantsObjects && !overlay.objects };
    this.element.setAttribute("aria-busy", false);
    this.paint();
  }

  paint() {
    if (!this.osd.world.getItemCount()) return;
    const { canvas, view, px, objects, overlay, shows, state } = this;
    canvas.width = this.slide.clientWidth * devicePixelRatio;
    canvas.height = this.slide.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio / px, devicePixelRatio / px);
    context.translate(-view.x, -view.y);
    const isDrawing = (this.element.dataset.tool ?? "move") !== "move";
    const classes = shows.overlay && shows.classes && overlay?.classes;
    const heat = shows.overlay && overlay && !isDrawing && !classes && (!this.wantsObjects || overlay.isCrowded) && state.heat;
    const artefacts = shows.artefacts && overlay?.artefacts;
    if (heat) paintHeat(context, heat, this.crop);
    // Close up, the cells must show through the map.
    context.globalAlpha = px * this.image.mpp < CLOSE_UM_PER_PX ? 0.5 : 1;
    paintLayer(context, classes);
    context.globalAlpha = 1;
    paintLayer(context, artefacts);
    if (objects) paintObjects(context, px, objects, this.styles, this.image.shape_pixel_px);
    const isReplaced = this.areas.some(({ kind }) => kind === "include");
    paintArea(context, px, new Path2D(state.submitted_path), isReplaced ? "replaced" : "include");
    for (const area of this.areas.filter(({ crop }) => crop === this.crop)) {
      paintArea(context, px, area.path, area.kind);
      if (area.kind !== "paint") paintLabel(context, px, area);
    }
    if (objects) paintSelection(context, px, objects, this.selection);
    for (const each of this.unsaved) if (each.crop === this.crop) paintSketch(context, px, { ...each, kind: "unsaved", isClosed: true });
    if (this.sketch) paintSketch(context, px, this.sketch);
    this.explain(heat, classes, artefacts);
  }

  explain(heat, classes, artefacts) {
    const found = Object.entries(this.state.artefact_colours).filter(([name]) => this.image.artefact_mm2?.[name]);
    fill(
      this.legend,
      heat && h("span", {}, `${heat.label}: ${heat.low}`, h("i.ramp", { style: { background: `linear-gradient(90deg, ${heat.ramp})` } }), heat.high),
      this.shows.overlay && this.state.assay.styles.length > 0 && (!this.wantsObjects || this.overlay?.isCrowded) && h("span.quiet", {}, `Zoom in to see the ${this.state.assay.noun}s`),
      this.objects && objectKeys([...this.styles.values()], this.objects),
      classes && mapKeys(this.state.class_colours),
      artefacts && mapKeys(Object.fromEntries(found.map(([name, rgb]) => [`left out: ${name.replace("_", " ")}`, rgb]))),
    );
    const { width, label } = scaleBar(this.px * this.image.mpp_x);
    fill(this.bar, label, h("i", { style: { width: `${width}px` } }));
  }
}
