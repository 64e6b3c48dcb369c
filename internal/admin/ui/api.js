// The token is kept for this tab only, and is never a cookie, so no other page can have it sent.

export class Unauthorized extends Error {}

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem("token", token);

export const hasToken = () => sessionStorage.getItem("token") !== null;

/**
 * Posts a body, or gets the path if there is none.
 * @param {string} path @param {object} [body] @returns {Promise<any>}
 */
export async function call(path, body) {
  const headers = new Headers({ "Content-Type": "application/json" });
  // A header holds bytes, which the server compares with those of its token.
  if (hasToken()) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem("token") ?? ""))}`);
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(10_000),
  });
  const reply = await response.json();
  if (response.ok) return reply;
  throw new (response.status === 401 ? Unauthorized : Error)(reply.error);
}
