// Building the page. Text only ever enters as text nodes.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else if (key === "style") Object.assign(element.style, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

// Replacing a button while it is pressed would swallow the click, so that waits for its release.
const waiting = new Map();
let pressed = null;
addEventListener("pointerdown", ({ target, button }) => (pressed = button ? null : target.closest("button, a, summary")), true);
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(release), true);

function release() {
  pressed = null;
  for (const [element, children] of waiting) fill(element, children);
}

export async function whenReleased() {
  while (pressed) await new Promise((resolve) => setTimeout(resolve, 30));
}

// The focus stays on the child with the same `data-key`, or else nearby.
export function fill(element, ...children) {
  waiting.delete(element);
  if (element.contains(pressed)) {
    waiting.set(element, children);
    return element;
  }
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  if (focused) (element.querySelector(`[data-key="${CSS.escape(focused)}"]`) ?? element.closest("[tabindex]"))?.focus();
  return element;
}

export function button(label, onclick, properties = {}) {
  return h("button", { type: "button", "data-key": label, onclick, ...properties }, label);
}

export function field(label, input) {
  return h("label.field", {}, h("span", {}, label), input);
}

// The sections that are open. They stay so from job to job.
const opened = new Set(["Notes"]);

export function section(title, ...content) {
  const ontoggle = ({ target }) => opened[target.open ? "add" : "delete"](title);
  return h("details", { open: opened.has(title), ontoggle }, h("summary", { "data-key": title }, title), content);
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function moment(seconds) {
  return new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

export function tell(text) {
  const dismiss = button("Close", () => tell(""));
  fill(document.getElementById("message"), text && [h("span", {}, text), dismiss]);
}

// Resolves to whether it was confirmed. It stays open while `confirm` fails.
export function ask(title, content, label, confirm) {
  const fault = h("p.fault", { role: "alert" });
  const submit = h("button.primary", {}, label);
  const cancel = confirm && button("Cancel", () => dialog.close());
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await confirm?.();
      dialog.close("confirmed");
    } catch (error) {
      fill(fault, error.message);
    }
    submit.disabled = false;
  };
  const form = h("form", { onsubmit }, h("h2", {}, title), content, fault, h("p.buttons", {}, cancel, submit));
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      if (document.activeElement === document.body) document.querySelector("aside")?.focus();
      resolve(dialog.returnValue === "confirmed");
    };
  });
}

// Makes a test of whether something must be drawn again. Ages are shown, so each minute it must.
export function isNews() {
  let shown;
  return (value) => shown !== (shown = JSON.stringify([value, Math.floor(Date.now() / 60000)]));
}

// Calls `look` now and then every second or so, while the tab is seen.
export async function keepLooking(look, signal) {
  while (!signal.aborted) {
    if (!document.hidden) await look();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
