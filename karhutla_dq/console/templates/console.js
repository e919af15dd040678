"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const API = "/api/v1/checkpoints";
const ENDED = "Your session has ended. Sign in again in a new tab, and then repeat this here.";

async function reach(path, options) {
  try {
    return await fetch(path, options);
  } catch {
    throw new Error("The console does not answer. Check that it is still running, and try again.");
  }
}

async function send(method, path, body, headers = {}) {
  const reply = await reach(path, {
    method,
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-Karhutla-Proof": localStorage.proof ?? "", ...headers },
  });
  if (reply.status === 204) return null;
  const answer = await reply.json().catch(() => null);
  if (reply.ok && answer) return answer;
  const ended = reply.status === 401 && !headers.Authorization;
  const message = ended ? ENDED : (answer?.detail ?? `The console does not answer (status ${reply.status}). Try again.`);
  throw Object.assign(new Error(message), { ended });
}

// Shows a refusal in place, so that nothing typed is lost.
async function attempt(work, button) {
  const trouble = document.getElementById("trouble");
  trouble.hidden = true;
  if (button) button.disabled = true;
  try {
    await work();
  } catch (error) {
    trouble.textContent = error.message;
    trouble.hidden = false;
  }
  if (button) button.disabled = false;
}

async function signIn(pasted) {
  const token = pasted.trim().replace(/^.*#token=|^Bearer +/is, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token. Paste the token, or the whole link, and nothing else.");
  localStorage.proof = (await send("POST", "/api/session", null, { Authorization: `Bearer ${token}` })).proof;
  location.reload();
}

function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  attempt(() => signIn(token));
}

// Replaces the runs and the batches alone, until no run is unfinished.
let nextLook;
async function showRuns() {
  const reply = await reach(location.pathname + location.search);
  if (reply.status === 401) throw new Error(ENDED);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of all("#runs, #batches", fresh)) document.getElementById(part.id)?.replaceWith(part);
  watchRuns();
}

function watchRuns() {
  clearTimeout(nextLook);
  if (all("#runs .busy").length) nextLook = setTimeout(() => attempt(showRuns), 2000);
}

const typed = (within, name) => within.querySelector(`[name=${name}]`).value.trim() || null;
const unlessChanged = ({ version }) => (version ? { "If-Match": version } : {});

const edited = (form) => ({
  name: form.dataset.name || typed(form, "name"),
  description: typed(form, "description"),
  validations: all("tbody tr", form)
    .map((row) => ({ table: typed(row, "table"), suite: typed(row, "suite"), batch: typed(row, "batch") }))
    .filter((each) => Object.values(each).some(Boolean)),
  schedule: { cron: typed(form, "cron"), timezone: typed(form, "timezone") },
  reports: all("[name=report]:checked", form).map((box) => box.value),
});
const editor = document.querySelector("form[data-do=save]");
const asSaved = editor && JSON.stringify(edited(editor));

// A run reads the checkpoint's file, and not this form.
async function launch(name, how, body) {
  if (editor && JSON.stringify(edited(editor)) !== asSaved)
    throw new Error("You have changes that are not saved, and a run would not use them. Save first.");
  await send("POST", `${API}/${name}/${how}`, body);
  if (document.getElementById("runs") && !location.search) await showRuns();
  else location.assign(`/checkpoints/${name}`);
}

function showSaved() {
  const notice = document.getElementById("saved");
  if (notice) notice.hidden = sessionStorage.saved !== location.pathname;
  sessionStorage.removeItem("saved");
}

const actions = {
  signIn: (form) => signIn(typed(form, "token") ?? ""),
  async signOut() {
    await send("DELETE", "/api/session").catch((error) => {
      if (!error.ended) throw error;
    });
    localStorage.removeItem("proof");
    location.assign("/");
  },
  async save(form) {
    const { name } = form.dataset, body = edited(form), { cron, timezone } = body.schedule;
    if (!body.validations.length) throw new Error("Name at least one table to validate.");
    if (timezone && !cron) throw new Error("A time zone is for a schedule. Give a schedule, or clear the time zone.");
    if (!cron) body.schedule = null;
    await send(name ? "PUT" : "POST", name ? `${API}/${name}` : API, body, unlessChanged(form.dataset));
    sessionStorage.saved = `/checkpoints/${body.name}`;
    history.scrollRestoration = "manual";
    location.assign(sessionStorage.saved);
  },
  run: ({ dataset }) => launch(dataset.name, "run"),
  runSubset: (form) =>
    launch(form.dataset.name, "run-subset", { batch_definition_ids: (typed(form, "batches") ?? "").split(",") }),
  async remove({ dataset }) {
    if (!confirm(`Delete ${dataset.name}? Its schedule and queued runs go. Its history stays.`)) return;
    await send("DELETE", `${API}/${dataset.name}`, null, unlessChanged(dataset));
    location.assign("/checkpoints");
  },
  async approve({ dataset }) {
    if (!confirm(`Approve ${dataset.called}? It cannot be undone.`)) return;
    await send("POST", `/api/reports/${dataset.run}/approve`, { moved: JSON.parse(dataset.moved) });
    location.assign(location.pathname);
  },
  async reject(form) {
    if (!confirm(`Reject ${form.dataset.called}? It can then never be approved.`)) return;
    await send("POST", `/api/reports/${form.dataset.run}/reject`, { reason: typed(form, "reason") ?? "" });
    location.assign(location.pathname);
  },
  async waive(form) {
    const terms = { reason: typed(form, "reason") ?? "", until: typed(form, "until") };
    await send("POST", "/api/waivers", { ...JSON.parse(form.dataset.fault), ...terms });
    location.assign("/waiting");
  },
  async revoke({ dataset }) {
    if (!confirm(`Revoke the waiver of ${dataset.called}? Reports that were signed under it stay valid.`)) return;
    await send("DELETE", `/api/waivers/${dataset.id}`);
    location.reload();
  },
  addRow: ({ form }) => form.querySelector("tbody").append(form.querySelector("template").content.cloneNode(true)),
  dropRow: (button) => button.closest("tr").remove(),
};

addEventListener("click", ({ target }) => {
  if (target.matches("button[data-do]")) attempt(() => actions[target.dataset.do](target), target);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(() => actions[event.target.dataset.do](event.target), event.submitter);
});
addEventListener("input", ({ target }) => {
  if (target.id !== "find") return;
  for (const row of all("[data-table]")) row.hidden = !row.dataset.table.includes(target.value.trim().toLowerCase());
  for (const group of all("details.tables")) group.open = all("[data-table]:not([hidden])", group).length > 0;
});
addEventListener("hashchange", takeToken);
editor?.addEventListener("input", showSaved);
takeToken();
showSaved();
watchRuns();
