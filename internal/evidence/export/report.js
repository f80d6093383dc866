// @ts-check
"use strict";
/** @param {string} id */
const element = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const body = /** @type {HTMLTableElement} */ (document.getElementById("calls")).tBodies[0];

/**
 * A table is found as schema.table, and by its own name alone.
 * @param {string} table
 * @returns {string[]}
 */
const namesOf = (table) => [table, table.slice(table.indexOf(".") + 1)];

const calls = Array.from(body.rows, (row) => ({
  row,
  text: (row.textContent ?? "").toLowerCase(),
  tables: (row.dataset.tables ?? "").toLowerCase().split("\n").filter(Boolean).flatMap(namesOf),
}));
const knownTables = new Set([
  ...calls.flatMap((call) => call.tables),
  ...Array.from(document.querySelectorAll("#tables td:first-child"), (cell) => namesOf((cell.textContent ?? "").toLowerCase())).flat(),
]);
const pageRows = Number(element("calls").dataset.page);
let matches = calls;
let sought = "";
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
  /** @param {number} n */
  const count = (n) => n.toLocaleString("en");
  element("shown").textContent = shown.length
    ? `Calls ${count(first + 1)} to ${count(first + shown.length)} of ${count(matches.length)}${sought}.`
    : `No listed call matches${sought}.`;
  element("newer").disabled = first === 0;
  element("older").disabled = first + limit >= matches.length;
  element("all").disabled = shown.length === matches.length;
}

/**
 * A word that names a table finds that table's calls, and no others that have the word in their text.
 * @param {string} query
 * @returns {{text: string, isTable: boolean}[]}
 */
function termsOf(query) {
  const words = knownTables.has(query) ? [query] : query.match(/(table:)?"[^"]*"?|\S+/g) ?? [];
  return words.map((word) => ({
    text: word.replace(/^table:/, "").replace(/^"|"$/g, ""),
    isTable: word.startsWith("table:") || knownTables.has(word),
  }));
}

function search() {
  const terms = termsOf(element("search").value.trim().toLowerCase());
  const verdict = element("verdict").value;
  matches = calls.filter((call) =>
    (!verdict || call.row.className === verdict) && terms.every(({ text, isTable }) => (isTable ? call.tables : call.text).includes(text)));
  sought = terms.map(({ text, isTable }) => (isTable ? `, with the table ${text}` : `, with the text “${text}”`)).join("") + (verdict && `, ${verdict}`);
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
