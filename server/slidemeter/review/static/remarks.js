// A pathologist's own value, and comments.

import { ask, button, field, h } from "./dom.js";

export function remarkButtons(review) {
  const hasOwn = Object.keys(review.state.assay.own_values).length > 0;
  return [hasOwn && button("Own value", () => askOwnValue(review)), button("Comment", () => askComment(review))];
}

function askOwnValue(review) {
  const { assay, panel, revision } = review.state;
  const onchange = () => {
    value.value = panel.own_values[key.value] ?? "";
    value.required = !(key.value in panel.own_values);
  };
  const key = h("select", { onchange }, Object.entries(assay.own_values).map(([value, label]) => h("option", { value }, label)));
  const value = h("input", { inputMode: "decimal", pattern: "\\s*\\d*[.,]?\\d+\\s*", title: "A number, such as 12.5", autofocus: true });
  const reason = h("input", { required: true, maxLength: 500 });
  onchange();
  const words = "It takes the place of the model's value in every output, marked as yours, with the model's beside it. To withdraw it, empty the value.";
  const save = () => review.change({ action: "override", key: key.value, value: value.value ? Number(value.value.replace(",", ".")) : null, reason: reason.value }, revision);
  return ask("Your own value", [field("Score", key), field("Value", value), field("Reason", reason), h("p.quiet", {}, words)], "Save", save);
}

function askComment(review) {
  const text = h("textarea", { required: true, maxLength: 2000, rows: 4, "aria-label": "Comment" });
  const words = h("p.quiet", {}, "It goes with the result, into the report and to the LIS.");
  return ask("Comment", [text, words], "Save", () => review.change({ action: "comment", text: text.value }));
}
