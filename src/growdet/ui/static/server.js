// Talking to the server.

/** The server understood, and said no. After any other failure it is worth trying again. */
export class Refusal extends Error {}

export const headers = { "Content-Type": "application/json" };

/** GET, or POST if there is a body. */
export async function call(path, body) {
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("the server is not answering");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: "the server failed; its terminal says why" }));
  throw [400, 404, 422].includes(response.status) ? new Refusal(detail) : new Error(detail);
}

export function pictureUrl(photo, side, box = []) {
  const query = [["photo", photo], ...(side ? [["side", side]] : []), ...box.map((edge) => ["box", edge])];
  return `/api/picture?${new URLSearchParams(query)}`;
}
