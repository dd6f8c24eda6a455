// Uploads under way, and those that did not arrive.

import { call, post } from "./api.js";
import { button, fill, h } from "./dom.js";

const CHUNK_BYTES = 8 * 2 ** 20;
const TRIES = 8;
const INTERRUPTED = "The page was closed or reloaded before it had arrived.";

// It outlives the worklist, so that an upload goes on while a job is reviewed.
export const sending = h("ul.sending");
let queue = Promise.resolve();
// Each upload that has not arrived, with the cause. The tab keeps them through a reload.
let [notes, storageKey] = [{}, null];
addEventListener("beforeunload", (event) => uploadCount() && event.preventDefault());

export function uploadCount() {
  return sending.querySelectorAll("progress").length;
}

export function recallUploads(user) {
  storageKey = `uploads of ${user}`;
  notes = JSON.parse(sessionStorage.getItem(storageKey)) ?? {};
  for (const key in notes) sending.append(showFault(h("li"), key, h("span.quiet", {}, "Drop it again to send it.")));
}

export function forgetUploads() {
  storageKey = null;
  sessionStorage.clear();
  fill(sending);
}

function note(key, value) {
  notes[key] = value;
  if (storageKey) sessionStorage.setItem(storageKey, JSON.stringify(notes));
}

function showFault(line, key, remedy) {
  const close = () => {
    note(key, undefined);
    line.remove();
  };
  return fill(line, notes[key].name, h("span.failed", {}, `Not uploaded. ${notes[key].cause}`), remedy, button("Close", close));
}

export function enqueue(slide, options, refresh, key = crypto.getRandomValues(new Uint32Array(4)).join("-")) {
  const bar = h("progress", { value: 0, max: slide.files.reduce((sum, { file }) => sum + file.size, 0) || 1 });
  const line = h("li", {}, slide.name, bar);
  sending.append(line);
  note(key, { name: slide.name, cause: INTERRUPTED });
  queue = queue.then(async () => {
    try {
      await insisting(() => send(slide.files, key, options, bar));
      note(key, undefined);
      line.remove();
      refresh();
    } catch (error) {
      const again = () => {
        line.remove();
        enqueue(slide, options, refresh, key);
      };
      note(key, { name: slide.name, cause: error.message });
      showFault(line, key, button("Try again", again));
    }
  });
}

async function send(files, key, options, bar) {
  const declared = files.map(({ path, file }) => ({ path, size_bytes: file.size }));
  const { received_bytes: received } = await post("uploads", { idempotency_key: key, files: declared });
  bar.value = received.reduce((sum, bytes) => sum + bytes, 0);
  for (const [place, { file }] of files.entries()) {
    for (let offset = received[place]; offset < file.size; offset += CHUNK_BYTES) {
      const chunk = file.slice(offset, offset + CHUNK_BYTES);
      await call("PUT", `uploads/${key}/${place}?offset=${offset}`, chunk);
      bar.value += chunk.size;
    }
  }
  await post("jobs", { idempotency_key: key, options });
}

// Through a break in the network. The upload goes on from where it was.
async function insisting(attempt) {
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (tries === TRIES || ![0, 503].includes(error.status)) throw error;
      await new Promise((resolve) => setTimeout(resolve, 1000 * tries));
    }
  }
}
