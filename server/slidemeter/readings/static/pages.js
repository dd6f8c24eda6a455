// Which page of the reader studies is shown.

import { h } from "../dom.js";
import { showNewStudy } from "./planning.js";
import { showOwnStudies, showSitting } from "./reader.js";
import { showStudies, showStudy } from "./studies.js";

await new Promise((onload) => document.head.append(h("link", { rel: "stylesheet", href: "static/readings/readings.css", onload, onerror: onload })));

export function showReadings(main, session, signal) {
  const id = location.hash.match(/^#\/readings\/(\w+)$/)?.[1];
  main.replaceChildren();
  if (session.role === "reader") return id ? showSitting(main, id, signal) : showOwnStudies(main, signal);
  if (id === "new") return showNewStudy(main, signal);
  return id ? showStudy(main, id, signal) : showStudies(main, signal);
}
