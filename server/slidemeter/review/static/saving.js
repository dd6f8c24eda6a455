// Sending edits one at a time, and keeping those that were not saved.

import { button, h } from "./dom.js";

// By job id. They outlive a visit to the worklist.
const unsavedOf = new Map();
addEventListener("beforeunload", (event) => unsavedCount() && event.preventDefault());

export function unsavedCount() {
  return [...unsavedOf.values()].reduce((sum, each) => sum + each.size, 0);
}

export function forgetUnsaved() {
  unsavedOf.clear();
}

export class Saving {
  queue = Promise.resolve();

  // `send(change)` makes a revision, and `changed()` is told when `unsaved` has changed.
  constructor(jobId, send, changed) {
    if (!unsavedOf.has(jobId)) unsavedOf.set(jobId, new Set());
    Object.assign(this, { send, changed, unsaved: unsavedOf.get(jobId) });
  }

  // So that quick keys neither get lost nor clash with each other.
  inTurn(work) {
    const done = this.queue.then(work);
    this.queue = Promise.allSettled([done]);
    return done;
  }

  // `what` names the edit, and `sketch` is its drawing if it has one.
  async save(what, change, sketch) {
    try {
      await this.inTurn(() => this.send(change));
    } catch (error) {
      this.unsaved.add({ what, change, sketch, cause: error.message });
      this.changed();
    }
  }

  // `resume(sketch)` takes a drawing up again.
  lines(resume) {
    return [...this.unsaved].map((edit) => {
      const after = (act) => () => {
        this.unsaved.delete(edit);
        this.changed();
        return act?.();
      };
      return h(
        "div.fault.unsaved",
        { role: "alert" },
        h("strong", {}, `Not saved: ${edit.what}. `),
        edit.cause,
        h(
          "p.group.small",
          {},
          button("Try again", after(() => this.save(edit.what, edit.change, edit.sketch))),
          edit.sketch?.points.length > 2 && button("Edit the outline", after(() => resume(edit.sketch))),
          button("Discard", after()),
        ),
      );
    });
  }
}
