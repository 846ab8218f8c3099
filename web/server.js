// Calls the routes of nodes/routes.py.

import { api } from "../../scripts/api.js";

/** Get a route, or post a body to it. Reject with a message for the user. */
export async function callServer(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const options = body && { ...post, body: JSON.stringify(body) };
  const response = await api.fetchApi(`/weightsmith/${route}`, options).catch(() => {
    throw new Error("ComfyUI does not answer. Check that it is running.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "That failed. ComfyUI's log says why.");
}
