// Asks Caddy, through the dashboard's server.

// Failure has a cause: one from the server's api.go, or "detached" if the server itself is out of reach.
export class Failure extends Error {}

// The server gives up on Caddy sooner than this, so these only run out if it is stuck itself.
const patience = { stats: 8_000, other: 35_000 };

async function send(endpoint, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  let response, text;
  try {
    const signal = AbortSignal.timeout(patience[endpoint] ?? patience.other);
    response = await fetch(`cache/${endpoint}?${new URLSearchParams(given)}`, { ...options, signal });
    text = await response.text();
  } catch {
    throw new Failure("the dashboard’s own server does not answer", { cause: "detached" });
  }
  const isJSON = response.headers.get("Content-Type") === "application/json";
  if (response.ok) return JSON.parse(text);
  const { error, cause } = isJSON ? JSON.parse(text) : { error: `${response.status} ${text}`, cause: "failing" };
  throw new Failure(error, { cause });
}

export async function get(endpoint, query = {}) {
  try {
    return await send(endpoint, query);
  } catch (error) {
    // A reload replaces Caddy's admin server, and cuts a connection that it had not taken yet.
    if (error.cause !== "unreachable") throw error;
    return send(endpoint, query);
  }
}

export const post = (endpoint, query, body) =>
  send(endpoint, query, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// latest returns a function that asks, and hands on the answer or the failure unless it
// has been called again meanwhile. A slow answer thus never replaces a newer one.
export function latest(ask, onAnswer, onFailure) {
  let calls = 0;
  return async (...args) => {
    const call = ++calls;
    try {
      const answer = await ask(...args);
      if (call === calls) onAnswer(answer, ...args);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      if (call === calls) onFailure(error, ...args);
    }
  };
}
