"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const API = "/api/v1/checkpoints";

async function send(method, path, body, headers = {}) {
  const reply = await fetch(path, {
    method,
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-Karhutla-Proof": localStorage.proof ?? "", ...headers },
  });
  const answer = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw new Error(answer.detail);
  return answer;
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

async function signIn(token) {
  localStorage.proof = (await send("POST", "/api/session", null, { Authorization: `Bearer ${token.trim()}` })).proof;
  location.reload();
}

function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  attempt(() => signIn(token));
}

// Replaces the list of runs alone, until none is unfinished.
let nextLook;
async function showRuns() {
  const reply = await fetch(location.pathname);
  const runs = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("runs");
  if (runs) document.getElementById("runs").replaceWith(runs);
  watchRuns();
}

function watchRuns() {
  clearTimeout(nextLook);
  if (all("#runs .busy").length) nextLook = setTimeout(() => attempt(showRuns), 2000);
}

const typed = (within, name) => within.querySelector(`[name=${name}]`).value.trim() || null;
const unlessChanged = ({ version }) => (version ? { "If-Match": version } : {});

const actions = {
  signIn: (form) => signIn(typed(form, "token") ?? ""),
  async signOut() {
    await send("DELETE", "/api/session");
    localStorage.removeItem("proof");
    location.assign("/");
  },
  async save(form) {
    const { name } = form.dataset, cron = typed(form, "cron");
    const body = {
      name: name || typed(form, "name"),
      description: typed(form, "description"),
      validations: all("tbody tr", form)
        .map((row) => ({ table: typed(row, "table"), suite: typed(row, "suite"), batch: typed(row, "batch") }))
        .filter((each) => Object.values(each).some(Boolean)),
      schedule: cron && { cron, timezone: typed(form, "timezone") },
      reports: all("[name=report]:checked", form).map((box) => box.value),
    };
    await send(name ? "PUT" : "POST", name ? `${API}/${name}` : API, body, unlessChanged(form.dataset));
    location.assign(`/checkpoints/${body.name}`);
  },
  async run({ dataset }) {
    await send("POST", `${API}/${dataset.name}/run`);
    if (document.getElementById("runs")) await showRuns();
    else location.assign(`/checkpoints/${dataset.name}`);
  },
  async runSubset(form) {
    const batch_definition_ids = (typed(form, "batches") ?? "").split(",");
    await send("POST", `${API}/${form.dataset.name}/run-subset`, { batch_definition_ids });
    await showRuns();
  },
  async remove({ dataset }) {
    if (!confirm(`Delete ${dataset.name}? Its schedule and queued runs go. Its history stays.`)) return;
    await send("DELETE", `${API}/${dataset.name}`, null, unlessChanged(dataset));
    location.assign("/checkpoints");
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
takeToken();
watchRuns();
