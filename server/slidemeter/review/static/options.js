// The fields that say how slides are scored.

import { field, fill, h } from "./dom.js";

// `read()` gives the options as the server takes them.
export function optionFields(session, scaleLabel, given = {}) {
  const choices = (pairs, chosen) => pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  const cutoffs = h("select");
  const onchange = () => {
    const names = session.cutoffs[assay.value];
    fill(cutoffs, choices([["", "None"], ...names.map((name) => [name, name])], given.cutoffs));
    cutoffs.disabled = !names.length;
  };
  const assay = h("select", { onchange }, choices(Object.entries(session.assays), given.assay));
  onchange();
  const placeholder = given.mpp ? `${given.mpp}, as before` : "as the file states";
  const mpp = h("input", { inputMode: "decimal", pattern: "\\s*\\d*[.,]?\\d+\\s*", placeholder });
  return {
    first: assay,
    fields: [field("Assay", assay), field("Cut-offs, for a marked tumour", cutoffs), field(scaleLabel, mpp)],
    read: () => ({ assay: assay.value, cutoffs: cutoffs.value, ...(mpp.value && { mpp: Number(mpp.value.replace(",", ".")) }) }),
  };
}
