// Requests to `server.py`. A failure is an Error whose message can be shown as it is.

const STOPPED =
  "codend review has stopped. Start it again, and go on here: what was saved is safe.";

let runKey = "";

export async function openRun() {
  const run = await get("run");
  runKey = run.key;
  return run;
}

/** A list gives its name once for each value, and what is empty is left out. */
export function encode(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value].flat().map((one) => [name, one]),
  );
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

export const get = (path, query = {}) => send(`api/${path}?${encode(query)}`, {});

export async function post(path, body = {}) {
  try {
    return await send(`api/${path}`, { method: "POST", body: JSON.stringify(body) });
  } catch (error) {
    throw new Error(`Not saved. ${error.message}`);
  }
}

async function send(address, options) {
  const headers = { "Content-Type": "application/json", "Codend-Run": runKey };
  let response, answer;
  try {
    response = await fetch(address, { ...options, headers });
    answer = await response.json();
  } catch {
    throw new Error(STOPPED);
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
