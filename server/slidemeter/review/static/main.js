// Which page is shown.

import { button, fill, h, tell } from "./dom.js";
import { showJob } from "./job.js";
import { signIn, signOut } from "./session.js";
import { showWorklist } from "./worklist.js";

const main = document.querySelector("main");
let leaving = new AbortController();

function route() {
  leaving.abort();
  leaving = new AbortController();
  tell("");
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.title = "Slidemeter";
  const id = location.hash.match(/^#\/jobs\/(\w+)$/)?.[1];
  const { signal } = leaving;
  if (session.role === "reader" || location.hash.startsWith("#/readings")) {
    import("./readings/pages.js").then(({ showReadings }) => signal.aborted || showReadings(main, session, signal));
  } else if (id) showJob(main, id, session, signal);
  else showWorklist(main, session, signal);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  // The sign-in form gives the reason for a 401.
  if (event.reason.name !== "AbortError" && event.reason.status !== 401) tell(event.reason.message);
});
// A slide that is dropped beside the target must not replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());

const session = await signIn(main);
const studies = session.role === "admin" && h("a", { href: "#/readings" }, "Reader studies");
fill(document.getElementById("user"), studies, session.name, button("Sign out", signOut));
addEventListener("hashchange", route);
route();
