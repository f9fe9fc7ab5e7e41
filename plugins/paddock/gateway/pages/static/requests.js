// Ask the gateway. A failure becomes an Error whose message a person can read.
export async function ask(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The gateway does not answer.");
  }
  if (response.ok) return response;
  if (response.status === 401) throw new Error("You are signed out. Reload the page to sign in; what you have typed is kept.");
  const { detail, hint } = await response.json().catch(() => ({}));
  throw new Error(`${detail ?? `The gateway answered ${response.status}.`}\n${hint ?? ""}`.trim());
}

export async function askPage(url, options) {
  const response = await ask(url, options);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

export async function post(url, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const response = await ask(url, { method: "POST", headers, body: JSON.stringify(body), signal });
  const [wasCut, cutInThinking] = ["paddock-input-cut", "paddock-cut-in-thinking"].map((name) => response.headers.has(name));
  return { ...(await response.json()), wasCut, cutInThinking };
}
