"use strict";
const element = (id) => document.getElementById(id);
const body = element("calls").tBodies[0];
const calls = Array.from(body.rows, (row) => ({ row, text: row.textContent.toLowerCase() }));
const pageRows = Number(element("calls").dataset.page);
let matches = calls;
let first = 0;
let limit = pageRows;

// Only the rows on show are in the document, which keeps a long list quick.
function show() {
  const shown = matches.slice(first, first + limit);
  const rows = document.createDocumentFragment();
  body.textContent = "";
  for (const { row } of shown) {
    row.hidden = false;
    rows.append(row);
  }
  body.append(rows);
  const count = (n) => n.toLocaleString("en");
  element("shown").textContent = shown.length
    ? `Calls ${count(first + 1)} to ${count(first + shown.length)} of ${count(matches.length)}.`
    : "No listed call matches.";
  element("newer").disabled = first === 0;
  element("older").disabled = first + limit >= matches.length;
  element("all").disabled = shown.length === matches.length;
}

function search() {
  const words = element("search").value.toLowerCase().split(/\s+/);
  const verdict = element("verdict").value;
  matches = calls.filter(({ row, text }) => (!verdict || row.className === verdict) && words.every((word) => text.includes(word)));
  first = 0;
  limit = pageRows;
  show();
}

element("search").addEventListener("input", search);
element("verdict").addEventListener("change", search);
element("newer").addEventListener("click", () => { first -= limit; show(); });
element("older").addEventListener("click", () => { first += limit; show(); });
element("all").addEventListener("click", () => { first = 0; limit = matches.length; show(); });
window.addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => { part.open = true; }));
element("controls").hidden = false;
search();
