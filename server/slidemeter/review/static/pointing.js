// Picking cells and drawing on the slide, by mouse or keyboard.

import { tell } from "./dom.js";
import { grip } from "./outline.js";

const CLOSING_PX = 9;
const STEP_PX = 4;
const DOUBLE_CLICK_MS = 500;
// These stay in hand after each use.
const REPEATING = ["add", "paint"];

export class Pointing {
  tool = "move";

  // `pick(ids, isAdded)` is told of a click, `gather(ids)` of a lasso, and `draw(sketch)` of the rest.
  constructor(viewer, { pick, gather, draw, changed }) {
    Object.assign(this, { viewer, pick, gather, draw, changed });
    const on = (name, handle) => viewer.osd.addHandler(name, (event) => handle(event, viewer.osd.viewport.viewerElementToImageCoordinates(event.position)));
    on("canvas-click", (event, place) => event.quick && this.click(place, event));
    on("canvas-press", (event, place) => Object.assign(this, { pressed: place, traced: 0, drag: undefined }));
    on("canvas-drag", (event, place) => (event.preventDefaultAction = this.dragTo(place)));
    on("canvas-drag-end", () => this.traced > 3 && this.finish());
  }

  get marksPoints() {
    return this.tool === "add" && !this.viewer.state.assay.is_outlined;
  }

  // `target` names what a new outline is for.
  use(tool, target = {}) {
    this.tool = this.viewer.element.dataset.tool = tool;
    this.target = target;
    this.hold(null);
  }

  reshape(sketch) {
    this.use(sketch.kind);
    this.hold({ ...sketch, isClosed: true });
  }

  hold(sketch) {
    this.viewer.sketch = sketch;
    this.viewer.paint();
    this.changed();
  }

  started(x, y) {
    return { kind: this.tool, crop: this.viewer.crop, target: this.target, points: [[x, y]] };
  }

  // The second click of a double one closes an outline, and does nothing else.
  click(place, { shift, position, originalEvent: { timeStamp, ctrlKey, metaKey } }) {
    const last = this.lastClick;
    this.lastClick = { position, timeStamp };
    const isDouble = last && timeStamp - last.timeStamp < DOUBLE_CLICK_MS && position.distanceTo(last.position) < STEP_PX;
    if (isDouble) this.finish();
    else this.point(place, shift || ctrlKey || metaKey);
  }

  point({ x, y }, isAdded) {
    const { sketch, px } = this.viewer;
    if (this.tool === "move") return this.pick(this.nearest(x, y), isAdded);
    if (this.marksPoints) return this.draw(this.started(x, y));
    if (!sketch) return this.hold(this.started(x, y));
    if (sketch.isClosed) return;
    const { points } = sketch;
    if (points.length > 2 && Math.hypot(x - points[0][0], y - points[0][1]) < CLOSING_PX * px) return this.finish();
    points.push([x, y]);
    this.viewer.paint();
  }

  // Returns whether the drag is taken. If not, it pans.
  dragTo({ x, y }) {
    const { viewer, pressed } = this;
    if (this.tool === "move" || this.marksPoints) return false;
    if (!viewer.sketch) this.hold(this.started(pressed.x, pressed.y));
    const { points, isClosed } = viewer.sketch;
    if (isClosed) {
      if (this.drag === undefined) this.drag = grip(points, [pressed.x, pressed.y], viewer.px);
      if (!this.drag) return false;
      this.drag(x, y);
    } else if (Math.hypot(x - points.at(-1)[0], y - points.at(-1)[1]) >= STEP_PX * viewer.px) {
      points.push([x, y]);
      this.traced++;
    }
    viewer.paint();
    return true;
  }

  takeBack() {
    const { sketch } = this.viewer;
    if (sketch.isClosed) return this.use("move");
    sketch.points.pop();
    this.hold(sketch.points.length ? sketch : null);
  }

  finish() {
    const { sketch, objects } = this.viewer;
    if (!sketch) return;
    if (sketch.points.length < 3) return tell("An outline needs three corners.");
    if (sketch.kind === "select") {
      const [path, context] = [new Path2D(`M${sketch.points.join(" ")}z`), new OffscreenCanvas(1, 1).getContext("2d")];
      this.gather(objects?.id.filter((id, i) => context.isPointInPath(path, objects.x[i], objects.y[i])) ?? []);
    } else this.draw(sketch);
    this.use(REPEATING.includes(sketch.kind) ? sketch.kind : "move");
  }

  nearest(x, y) {
    const { objects, px } = this.viewer;
    let [best, least] = [[], 1];
    objects?.id.forEach((id, i) => {
      const distance = Math.hypot(objects.x[i] - x, objects.y[i] - y) / (1.3 * objects.radius_px[i] + 3 * px);
      if (distance < least) [best, least] = [[id], distance];
    });
    return best;
  }
}
