// The page reads well without this. It adds filters, keys, copying and the theme switch.
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
root.classList.add("has-script");

byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.style.colorScheme = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
});

document.addEventListener("click", async ({ target }) => {
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.getAttribute("href"));
  if (!target.matches(".copy")) return;
  const code = target.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

const controls = all(".filters input, .filters select");
const groups = all(".group[data-status]").map((element) => ({
  element,
  wasOpen: element.open,
  count: element.querySelector(".count"),
  checks: all(".check", element),
}));

function filter() {
  const [search, status, scenario, subject] = controls.map((control) => control.value);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const active = Boolean(words.length || status || scenario || subject);
  let matches = 0;
  for (const { element, wasOpen, count, checks } of groups) {
    let shown = 0;
    for (const check of checks) {
      check.text ??= check.firstElementChild.textContent.toLowerCase();
      const wanted =
        (!status || element.dataset.status === status) &&
        (!scenario || check.dataset.scenario === scenario) &&
        (!subject || check.dataset.subject === subject) &&
        words.every((word) => check.text.includes(word));
      if (check.hidden === wanted) check.hidden = !wanted;
      shown += wanted;
    }
    element.hidden = !shown;
    element.open = active || wasOpen;
    count.textContent = shown.toLocaleString("en");
    matches += shown;
  }
  byId("matches").textContent = active ? `${matches.toLocaleString("en")} matching` : "";
}
for (const control of controls) control.addEventListener("input", filter);

function clearFilters() {
  for (const control of controls) control.value = "";
  if (controls.length) filter();
}

function reveal(hash) {
  const target = byId(hash.slice(1));
  if (!target?.matches(".check")) return;
  if (target.closest("[hidden]")) clearFilters();
  for (let at = target; at; at = at.parentElement.closest("details")) at.open = true;
  target.scrollIntoView();
  // The browser moves the focus itself once it has followed the link.
  setTimeout(() => target.firstElementChild.focus({ preventScroll: true }));
}
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

function move(step) {
  const rows = all("main :is(.group, .group[open] > .check):not([hidden]) > :first-child");
  const here = document.activeElement.closest(".check, .group")?.firstElementChild;
  rows[Math.max(0, rows.indexOf(here) + step)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    clearFilters();
    if (event.target.matches("input")) event.target.blur();
  }
  if (event.target.matches("input, select")) return;
  const action = { "/": () => controls[0]?.focus(), j: () => move(1), k: () => move(-1) }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
