// Drawing over the slide. The canvas is in level-0 pixels, of which `px` make one on the screen.

// Any assay's object can have this style. The others come with the assay.
export const REJECTED = { key: "rejected", label: "rejected", colour: "#ff2d2d" };
export const COLOURS = {
  include: "#0b57d0",
  exclude: "#c0271d",
  paint: "#7b1fa2",
  add: "#7b1fa2",
  redraw: "#7b1fa2",
  unsaved: "#e8590c",
  replaced: "#7a8494",
  select: "#00c8ff",
};

// What the server sent for a view, made ready to draw.
export async function prepared(overlay) {
  for (const layer of [overlay.classes, overlay.artefacts].filter(Boolean)) {
    layer.image = Object.assign(new Image(), { src: layer.address });
    await layer.image.decode();
  }
  const paths = overlay.objects?.paths ?? {};
  for (const style in paths) paths[style] = new Path2D(paths[style]);
  return overlay;
}

export function paintLayer(context, layer) {
  context.imageSmoothingEnabled = false;
  if (layer) context.drawImage(layer.image, layer.x, layer.y, layer.width, layer.height);
}

export function paintHeat(context, heat, crop) {
  context.globalAlpha = 0.5;
  for (const [own, x, y, width, height, colour] of heat.squares) {
    context.fillStyle = colour;
    if (own === crop) context.fillRect(x, y, width, height);
  }
  context.globalAlpha = 1;
}

export function paintObjects(context, px, objects, styles, shapePixel) {
  context.save();
  context.scale(...shapePixel);
  // From afar, a hairline leaves the nuclei visible, and is drawn several times quicker.
  const screenPx = px / shapePixel[0];
  context.lineWidth = screenPx * (screenPx > 1.5 ? 0.9 / devicePixelRatio : 1.3);
  for (const [style, path] of Object.entries(objects.paths ?? {})) {
    context.strokeStyle = styles.get(style).colour;
    context.stroke(path);
  }
  context.restore();
  context.lineWidth = 1.6 * px;
  context.font = `600 ${13 * px}px system-ui`;
  objects.style.forEach((style, i) => {
    const [x, y, radius] = [objects.x[i], objects.y[i], Math.max(objects.radius_px[i], 2 * px)];
    if (objects.paths && style !== "rejected") return;
    const { colour, mark } = styles.get(style);
    context.strokeStyle = context.fillStyle = colour;
    context.beginPath();
    if (!objects.paths) context.arc(x, y, radius, 0, 2 * Math.PI);
    // The cross and the mark say what the colours do.
    for (const lean of style === "rejected" ? [0.7 * radius, -0.7 * radius] : []) {
      context.moveTo(x - lean, y - 0.7 * radius);
      context.lineTo(x + lean, y + 0.7 * radius);
    }
    context.stroke();
    if (!mark || radius <= 9 * px) return;
    const at = [x + 0.75 * radius, y - 0.75 * radius];
    context.save();
    Object.assign(context, { strokeStyle: "#fff", fillStyle: "#10202e", lineWidth: 3 * px, lineJoin: "round" });
    context.strokeText(mark, ...at);
    context.fillText(mark, ...at);
    context.restore();
  });
}

export function paintSelection(context, px, objects, selection) {
  context.beginPath();
  objects.id.forEach((id, i) => {
    const radius = 1.35 * objects.radius_px[i] + 4 * px;
    if (!selection.has(id)) return;
    context.moveTo(objects.x[i] + radius, objects.y[i]);
    context.arc(objects.x[i], objects.y[i], radius, 0, 2 * Math.PI);
  });
  for (const [colour, width] of [["#10202e", 4.5], [COLOURS.select, 2.5]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width * px });
    context.stroke();
  }
}

export function paintArea(context, px, path, kind) {
  context.save();
  for (const [colour, width] of [["#fff", 4], [COLOURS[kind], 2]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width * px, lineJoin: "round" });
    context.stroke(path);
    if (kind === "exclude" || kind === "unsaved") context.setLineDash([8 * px, 5 * px]);
  }
  context.fillStyle = "#5a647355";
  if (kind === "exclude") context.fill(path, "evenodd");
  context.restore();
}

// A closed one has a handle on each corner, if they are few, and an open one on its first.
export function paintSketch(context, px, { kind, points, isClosed }) {
  const handle = ([x, y]) => `M${x - 3 * px} ${y - 3 * px}h${6 * px}v${6 * px}h${-6 * px}z`;
  const handles = isClosed && points.length <= 20 ? points : points.slice(0, 1);
  paintArea(context, px, new Path2D(`${handles.map(handle).join("")}M${points.join(" ")}${isClosed ? "z" : ""}`), kind);
}

export function paintLabel(context, px, { revision, kind, label_at: at }) {
  context.save();
  Object.assign(context, { font: `700 ${15 * px}px system-ui`, textAlign: "center", lineJoin: "round" });
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 * px, fillStyle: COLOURS[kind] });
  context.strokeText(`Area ${revision}`, ...at);
  context.fillText(`Area ${revision}`, ...at);
  context.restore();
}

// The longest round length that fits.
export function scaleBar(umPerScreenPx, longestPx = 140) {
  const power = 10 ** Math.floor(Math.log10(umPerScreenPx * longestPx));
  const um = power * [5, 2, 1].find((step) => step * power <= umPerScreenPx * longestPx * 1.0001);
  return { width: um / umPerScreenPx, label: um < 1000 ? `${+um.toPrecision(1)} µm` : `${um / 1000} mm` };
}
