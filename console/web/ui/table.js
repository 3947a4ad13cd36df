// Tables, whole or a page at a time.

import { count } from "../format.js";
import { h } from "./dom.js";
import { live } from "./live.js";

/** @import { Page } from "../types.js" */
/** @import { Content } from "./dom.js" */

/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Content, style?: "number" | "actions" | "wide"]} Column
 */

const PAGE_ROWS = 50;

/** @type {<Row>(columns: Column<Row>[], rows: Row[], whenEmpty: string) => HTMLElement} */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return h("p", { class: "card empty" }, whenEmpty);
  const titles = columns.map(([title, , style]) => h("th", { class: style }, title));
  const lines = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    ),
  );
  return h(
    "div",
    { class: "card scrolls" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)),
  );
}

/**
 * A live table of which the server sends one page. `rewind` is for when a filter has changed.
 * @template Row
 * @param {(paging: { skip: number, limit: number }) => Promise<Page<Row>>} load
 * @param {Column<Row>[]} columns
 * @param {string} whenEmpty
 */
export function pagedTable(load, columns, whenEmpty) {
  let wantedSkip = 0;

  /** @returns {Promise<Page<Row> & { skip: number }>} */
  async function loadPage() {
    const skip = wantedSkip;
    const page = await load({ skip, limit: PAGE_ROWS });
    if (page.items.length > 0 || skip === 0) return { ...page, skip };
    // The list has shrunk from under this page.
    wantedSkip = Math.min(wantedSkip, lastSkip(page.total));
    return loadPage();
  }

  /** @param {number} skip */
  function turnTo(skip) {
    wantedSkip = skip;
    void region.refresh();
  }

  const region = live(loadPage, ({ items, total, skip }) => [
    table(columns, items, whenEmpty),
    total > PAGE_ROWS && pager(skip, total, turnTo),
  ]);
  return { node: region.node, rewind: () => turnTo(0) };
}

/** @param {number} total */
const lastSkip = (total) => Math.max(0, Math.ceil(total / PAGE_ROWS) - 1) * PAGE_ROWS;

/** @type {(skip: number, total: number, turnTo: (skip: number) => void) => HTMLElement} */
function pager(skip, total, turnTo) {
  /** @type {(label: string, to: number) => HTMLElement} */
  const step = (label, to) =>
    h(
      "button",
      { disabled: to === skip || to < 0 || to >= total, onclick: () => turnTo(to) },
      label,
    );
  return h(
    "div",
    { class: "pager" },
    `${count(skip + 1)}–${count(Math.min(skip + PAGE_ROWS, total))} of ${count(total)}`,
    [
      step("First", 0),
      step("Previous", skip - PAGE_ROWS),
      step("Next", skip + PAGE_ROWS),
      step("Last", lastSkip(total)),
    ],
  );
}
