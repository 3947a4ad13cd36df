// The record browser. It reads only when asked, so that records hold still to be looked at.

import * as api from "../api.js";
import { UNKNOWN, bytes, count, hex, time, visible } from "../format.js";
import { field, input } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { onDemand } from "../ui/live.js";
import { table } from "../ui/table.js";
import { badge, muted } from "../ui/widgets.js";

/** @import { Query } from "../api.js" */
/** @import { Field, Records, StoredRecord } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const PAGE_RECORDS = 20;

/** @type {(topic: string, firstPartition: string) => HTMLElement[]} */
export function recordsTab(topic, firstPartition) {
  const partition = input({ type: "number", required: true, min: 0, value: firstPartition });
  const offset = input({ type: "number", min: 0, placeholder: "The newest" });
  /** The pager stays with this partition, whatever has been typed since. */
  let shown = firstPartition;
  /** @type {Query} */
  let place = {};

  const list = onDemand(
    () => api.records(topic, shown, { limit: PAGE_RECORDS, ...place }),
    (records) => [pager(records, place, readAt), table(COLUMNS, records.items, "No records here.")],
  );

  /** @param {Query} wanted */
  function readAt(wanted) {
    place = wanted;
    void list.refresh();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    shown = String(partition.valueAsNumber);
    readAt(offset.value === "" ? {} : { offset: offset.valueAsNumber });
  }

  readAt({});
  const controls = [
    field("Partition", partition),
    field("From offset", offset),
    h("button", {}, "Read"),
  ];
  return [h("form", { class: "toolbar", onsubmit }, controls), list.node];
}

/** @type {(records: Records, asked: Query, readAt: (place: Query) => void) => HTMLElement} */
function pager({ start_offset, end_offset, next_offset, items }, asked, readAt) {
  // Compaction leaves gaps. Stepping back from the first record would never get across a wide one.
  const first = Math.min(items[0]?.offset ?? next_offset, Number(asked.offset ?? Infinity));
  const older = Math.max(start_offset, first - PAGE_RECORDS);
  /** @type {(label: string, isPossible: boolean, place: Query) => HTMLElement} */
  const step = (label, isPossible, place) =>
    h("button", { disabled: !isPossible, onclick: () => readAt(place) }, label);
  return h(
    "div",
    { class: "pager" },
    start_offset < end_offset && `Holds offsets ${count(start_offset)}–${count(end_offset - 1)}`,
    step("Oldest", first > start_offset, { offset: start_offset }),
    step("Older", first > start_offset, { offset: older }),
    step("Newer", next_offset < end_offset, { offset: next_offset }),
    step("Newest", true, {}),
  );
}

/** @type {Column<StoredRecord>[]} */
const COLUMNS = [
  ["Offset", (it) => count(it.offset), "number"],
  ["Time (UTC)", (it) => muted(it.timestamp === null ? UNKNOWN : time(it.timestamp))],
  ["Key", (it) => h("div", { class: "bytes key" }, content(it.key))],
  [
    "Value and headers",
    (it) => [h("div", { class: "bytes" }, content(it.value)), ...headers(it)],
    "wide",
  ],
];

/** @param {StoredRecord} record */
function headers({ headers, headers_left_out }) {
  return [
    ...headers.map(({ key, value }) =>
      h("div", { class: "bytes muted" }, content(key), ": ", content(value)),
    ),
    headers_left_out > 0 && badge(`${count(headers_left_out)} more headers`),
  ];
}

/** @param {Field | null} field */
function content(field) {
  if (field === null) return badge("null");
  if (field.size_bytes === 0) return badge("empty");
  return [
    field.truncated && badge(`start of ${bytes(field.size_bytes)}`, "warn"),
    ...("text" in field ? [visible(field.text)] : [badge("hex", "info"), hex(field.base64)]),
  ];
}
