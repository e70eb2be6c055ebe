/** @file Starts the page: the theme, the token, and the poll that keeps everything current. */

import * as api from "./api.js";
import { byId, explain, patch, setClock, typed } from "./dom.js";
import { showOverview } from "./overview.js";
import { refreshTriage, showTriage } from "./triage.js";

const POLL_MS = 2000;
const THEME_KEY = "spillway-theme";

const main = byId("main");
const tokenInput = typed("token", HTMLInputElement);
const theme = typed("theme", HTMLSelectElement);

/** @param {string} text @param {"good" | "warning" | "critical"} tone */
function showConnection(text, tone) {
  patch(byId("connection"), text);
  byId("connection").className = `end legend ${tone}`;
  byId("offline").hidden = tone !== "critical";
  main.classList.toggle("stale", tone === "critical");
}

function askForToken() {
  patch(byId("token-error"), "That token was refused.");
  byId("token-error").hidden = api.token.get() === null;
  api.token.forget();
  showConnection("Signed out", "warning");
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  main.hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  tokenInput.focus();
}

async function poll() {
  try {
    const status = await api.status();
    setClock(status.now);
    showOverview(status);
    showConnection("Live", "good");
    if (main.hidden) showTriage();
    else refreshTriage();
    main.hidden = false;
    byId("sign-out").hidden = api.token.get() === null;
  } catch (error) {
    if (error instanceof api.Unauthorized) return askForToken();
    showConnection("Offline", "critical");
    const stale = main.hidden ? "" : " What is shown is out of date.";
    patch(byId("offline"), `${explain(error)}.${stale} Trying again…`);
  }
  setTimeout(poll, POLL_MS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  api.token.set(tokenInput.value.trim());
  tokenInput.value = "";
  byId("sign-in").hidden = true;
  poll();
});
byId("sign-out").addEventListener("click", () => {
  api.token.forget();
  location.reload();
});

theme.value = document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem(THEME_KEY, theme.value);
});

poll();
