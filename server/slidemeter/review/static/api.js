// Calls to the server.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Each call names the user whom this tab shows, so that the server can refuse another's cookie.
const asUser = {};

export function callAs(name) {
  asUser["Slidemeter-User"] = encodeURIComponent(name);
}

// For a picture, which cannot send a header.
export function asUserQuery() {
  return `user=${asUser["Slidemeter-User"]}`;
}

export async function call(method, path, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const response = await respond(path, {
    method,
    signal,
    body: isJson ? JSON.stringify(body) : body,
    headers: { ...asUser, ...(isJson && { "Content-Type": "application/json" }) },
  });
  return reaching(response.json(), signal);
}

export function get(path, query = {}, signal = undefined) {
  const search = new URLSearchParams(query).toString();
  return call("GET", search ? `${path}?${search}` : path, undefined, signal);
}

export function post(path, body = {}) {
  return call("POST", path, body);
}

// Unlike a link, this can say why there is no file.
export async function download(path, name) {
  const file = await reaching((await respond(path, { headers: asUser })).blob());
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function respond(path, request) {
  const response = await reaching(fetch(`api/${path}`, request), request.signal);
  if (response.ok) return response;
  const { error } = await reaching(response.json(), request.signal);
  const refusal = new Refusal(sentence(error), response.status);
  if (response.status === 401 && path !== "session") dispatchEvent(new CustomEvent("signedout", { detail: refusal.message }));
  throw refusal;
}

function reaching(promise, signal) {
  return promise.catch((error) => {
    throw signal?.aborted ? error : new Refusal("The server cannot be reached.", 0);
  });
}

// A name such as "sTILs" keeps its small letter.
export function sentence(clause) {
  return `${clause.replace(/^[a-z](?![A-Z])/, (letter) => letter.toUpperCase())}.`;
}
