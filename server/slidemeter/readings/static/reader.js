// A reader's own studies.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { Sitting } from "./sitting.js";
import { stateBadge, table } from "./wording.js";

export async function showOwnStudies(main, signal) {
  const { studies } = await get("readings", {}, signal);
  const rows = studies.map((study) => [
    study.state === "open" ? h("a", { href: `#/readings/${study.id}` }, study.name) : study.name,
    study.task.title,
    `${study.round} of ${study.rounds}`,
    `${study.answered.filter(Boolean).length} of ${study.answered.length}`,
    [stateBadge(study), study.state === "open" && study.answered.every(Boolean) && h("span.badge.warning", {}, "Not handed in")],
  ]);
  fill(main, h("div.studies", {}, h("h1", {}, "Your readings"), table(["Study", "Task", "Round", "Answered", "State"], rows, "You are not a reader in any study yet.")));
  main.querySelector("a")?.focus();
}

export async function showSitting(main, id, signal) {
  const study = await get(`readings/${id}`, {}, signal).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (study?.state === "open") new Sitting(main, study, signal);
  else location.replace("#/readings");
}
