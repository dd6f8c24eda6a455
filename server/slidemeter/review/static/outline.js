// Reshaping a closed outline, which is a list of corners [x, y].

const CATCH_PX = 12;
const PULL_PX = 50;

// The longest ring of an area's SVG path, without its closing corner.
export function cornersOf(path) {
  const numbers = path.split("M").reduce((a, b) => (b.length > a.length ? b : a)).split(" ").map(Number);
  return Array.from({ length: numbers.length / 2 - 1 }, (_, i) => numbers.slice(2 * i, 2 * i + 2));
}

// Takes hold of the outline near a place: by a corner, or by a new one on an edge. Returns a
// function that drags it there, with the corners near it, or null if the outline is not near.
export function grip(points, [x, y], px) {
  const distance = ([a, b], [c, d] = [x, y]) => Math.hypot(a - c, b - d) / px;
  const nearest = (places) => places.reduce((best, place, i) => (distance(place) < distance(places[best]) ? i : best), 0);
  let held = nearest(points);
  if (distance(points[held]) > CATCH_PX) {
    const feet = points.map((from, i) => foot(from, points[(i + 1) % points.length], [x, y]));
    const edge = nearest(feet);
    if (distance(feet[edge]) > CATCH_PX) return null;
    points.splice((held = edge + 1), 0, feet[edge]);
  }
  const start = [...points];
  // A clicked outline has few corners, and each moves alone.
  const pulls = start.map((each, i) => (start.length > 20 ? Math.max(1 - distance(each, start[held]) / PULL_PX, 0) : +(i === held)));
  return (toX, toY) => start.forEach(([a, b], i) => (points[i] = [a + pulls[i] * (toX - x), b + pulls[i] * (toY - y)]));
}

// The point of an edge that is nearest to a place.
function foot([a, b], [c, d], [x, y]) {
  const along = ((x - a) * (c - a) + (y - b) * (d - b)) / ((c - a) ** 2 + (d - b) ** 2 || 1);
  const share = Math.min(Math.max(along, 0), 1);
  return [a + share * (c - a), b + share * (d - b)];
}
