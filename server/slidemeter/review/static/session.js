// Signing in and out.

import { call, callAs, get, post } from "./api.js";
import { ask, counted, field, fill, h } from "./dom.js";
import { forgetUnsaved, unsavedCount } from "./saving.js";
import { forgetUploads, recallUploads, uploadCount } from "./sending.js";

// Resolves to the session. If that ends, the page waits unseen behind the form, with its work kept.
export async function signIn(main) {
  const session = await get("session").catch((error) => form(main, error.status !== 401 && error.message));
  callAs(session.name);
  recallUploads(session.name);
  let isAsking = false;
  addEventListener("signedout", async ({ detail: cause }) => {
    if (isAsking) return;
    isAsking = true;
    document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
    const { name } = await form(main, `${session.name} is no longer signed in here. ${cause}`);
    // Nothing of one user's, such as an upload, passes to the next.
    if (name !== session.name) leave(location.href);
    isAsking = false;
  });
  return session;
}

function form(main, reason) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const fault = h("p.fault", { role: "alert" }, reason);
  const element = h(
    "form.sign-in",
    {},
    h("h1", {}, "Sign in"),
    fault,
    field("Token", token),
    h("p.quiet", {}, "Use your own token: its name goes on every change that you make."),
    h("p.quiet", {}, "Whoever runs the server makes one with ", h("code", {}, "slidemeter token add"), ". The first is in the file ", h("code", {}, "token"), " of its data folder."),
    h("button.primary", {}, "Sign in"),
  );
  main.inert = true;
  main.before(element);
  token.focus();
  return new Promise((resolve) => {
    element.onsubmit = async (event) => {
      event.preventDefault();
      try {
        resolve(await post("session", { token: token.value }));
      } catch (error) {
        return fill(fault, error.message);
      }
      element.remove();
      main.inert = false;
    };
  });
}

export async function signOut() {
  const lost = [
    uploadCount() > 0 && h("p", {}, `${counted(uploadCount(), "upload")} will be stopped.`),
    unsavedCount() > 0 && h("p", {}, `${counted(unsavedCount(), "unsaved edit")} will be lost.`),
  ].filter(Boolean);
  if (lost.length && !(await ask("Sign out?", lost, "Sign out", () => {}))) return;
  await call("DELETE", "session").catch((error) => {
    if (error.status !== 401) throw error;
  });
  leave(location.pathname);
}

function leave(address) {
  forgetUploads();
  forgetUnsaved();
  history.replaceState(null, "", address);
  location.reload();
}
