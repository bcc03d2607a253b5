const TRIES_WHEN_BUSY = 30;

/** `code` is a key of words.js; `detail` is the server's own account, in English. */
export class Refusal extends Error {
  constructor(code, detail = "") {
    super(detail);
    this.code = code;
  }
}

export function setToken(token) {
  sessionStorage.token = encodeURIComponent(token.trim());
}

/** Take the token out of the address, so that it is not bookmarked or passed on. */
export function adoptToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname);
  }
}

export async function ask(route, query = {}, photo = undefined) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const request = { method: photo ? "POST" : "GET", body: photo, headers };
  for (let tries = 1; ; tries++) {
    const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, request).catch(() => {
      throw new Refusal("offline");
    });
    if (response.ok) return response;
    if (response.status !== 503 || tries === TRIES_WHEN_BUSY) {
      const { code = "failed", detail } = await response.json().catch(() => ({}));
      throw new Refusal(code, detail);
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
