// The list of consumer groups.

import * as api from "../api.js";
import { count, visible } from "../format.js";
import { h } from "../ui/dom.js";
import { pagedTable } from "../ui/table.js";
import { badge, heading, searchBox } from "../ui/widgets.js";

/** @import { Group } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

export function groupsPage() {
  const filter = searchBox("Filter by name", () => list.rewind());
  const list = pagedTable(
    (paging) => api.groups({ ...paging, filter: filter.value }),
    COLUMNS,
    "No groups.",
  );
  return [heading("Groups", filter), list.node];
}

/** @type {Column<Group>[]} */
const COLUMNS = [
  ["Name", (it) => h("a", { href: api.path`#/groups/${it.name}` }, visible(it.name)), "wide"],
  [
    "State",
    ({ state }) => badge(state, state === "Stable" ? "good" : state === "Empty" ? "plain" : "info"),
  ],
  ["Protocol", (it) => it.protocol],
  ["Lag in records", (it) => count(it.lag), "number"],
];
