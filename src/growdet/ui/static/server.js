// Talking to the server.

import { state } from "./state.js";

/** The server understood, and said no. After any other failure it is worth trying again. */
export class Refusal extends Error {}

export const headers = { "Content-Type": "application/json" };

/** GET, or POST if there is a body. */
export async function call(path, body, signal) {
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("the server is not answering");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: "the server failed; its terminal says why" }));
  throw [400, 404, 422].includes(response.status) ? new Refusal(detail) : new Error(detail);
}

/** A deep photo has a new address when the model's `levels` change, so that it is fetched again. */
export function pictureUrl(photo, side, box = []) {
  const query = [["photo", photo], ...(side ? [["side", side]] : []), ...box.map((edge) => ["box", edge])];
  const { levels } = state.cards.get(photo) ?? {};
  if (levels) query.push(["levels", levels]);
  return `/api/picture?${new URLSearchParams(query)}`;
}
