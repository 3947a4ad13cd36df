// One group: its members, and its lag in each partition.

import * as api from "../api.js";
import { UNKNOWN, count, visible } from "../format.js";
import { ask, text } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { pagedTable } from "../ui/table.js";
import { button, code, heading, stat, stats, topicLink } from "../ui/widgets.js";

/** @import { GroupDetails, Member, Place } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {string} name */
export function groupPage(name) {
  return [
    live(() => api.group(name), summary).node,
    h("h2", {}, "Members"),
    pagedTable((paging) => api.members(name, paging), MEMBER_COLUMNS, "No members.").node,
    h("h2", {}, "Offsets"),
    pagedTable((paging) => api.offsets(name, paging), OFFSET_COLUMNS, "No offsets.").node,
  ];
}

/** @param {GroupDetails} group */
function summary({ name, state, members, lag, protocol, assignor }) {
  return [
    heading(
      visible(name),
      button("Delete", () => askToDelete(name), "danger"),
    ),
    stats(
      stat("State", state),
      stat("Members", count(members)),
      stat("Lag in records", count(lag)),
      stat("Protocol", protocol),
      stat("Assignor", assignor || UNKNOWN),
    ),
  ];
}

/** @type {Column<Member>[]} */
const MEMBER_COLUMNS = [
  ["Member", (it) => code(it.id), "wide"],
  ["Instance", (it) => it.instance_id ?? UNKNOWN],
  ["Client", (it) => it.client_id || UNKNOWN],
  ["Host", (it) => code(it.host)],
  ["Partitions", (it) => count(it.partitions), "number"],
];

/** @type {Column<Place>[]} */
const OFFSET_COLUMNS = [
  ["Topic", (it) => topicLink(it.topic), "wide"],
  ["Partition", (it) => it.partition],
  ["Member", (it) => code(it.member_id ?? UNKNOWN), "wide"],
  ["Committed offset", (it) => count(it.committed_offset), "number"],
  ["End offset", (it) => count(it.end_offset), "number"],
  ["Lag", (it) => count(it.lag), "number"],
];

/** @param {string} name */
function askToDelete(name) {
  ask({
    title: `Delete ${visible(name)}`,
    body: text("This deletes the group's offsets, for good. The group must have no members."),
    action: "Delete",
    destroys: true,
    async submit() {
      await api.deleteGroup(name);
      location.hash = "#/groups";
    },
  });
}
