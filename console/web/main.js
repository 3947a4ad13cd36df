// The frame around every page, and which page an address shows.

import * as api from "./api.js";
import { brokersPage } from "./pages/brokers.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { movesPage } from "./pages/moves.js";
import { overviewPage } from "./pages/overview.js";
import { settingsPage } from "./pages/settings.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { h } from "./ui/dom.js";
import { live, stopRefreshing } from "./ui/live.js";
import { badge, heading, tabs } from "./ui/widgets.js";

/** @import { Cluster } from "./types.js" */

const SECTIONS = ["Overview", "Brokers", "Topics", "Groups", "Moves", "Settings"];

/** @param {string[]} segments */
function pageAt([section, name, ...rest]) {
  switch (section) {
    case "overview":
      return overviewPage();
    case "brokers":
      return brokersPage();
    case "topics":
      return name ? topicPage(name, ...rest) : topicsPage();
    case "groups":
      return name ? groupPage(name) : groupsPage();
    case "moves":
      return movesPage();
    case "settings":
      return settingsPage(name);
    default:
      return [heading("There is no such page")];
  }
}

function segmentsOfAddress() {
  try {
    return (location.hash.slice("#/".length) || "overview").split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {Cluster} cluster */
function health({ controller, brokers, partitions }) {
  if (controller === null) return badge("No controller", "bad");
  if (partitions.offline > 0) return badge("Partitions offline", "bad");
  if (partitions.below_minimum > 0) return badge("Writes blocked", "bad");
  if (partitions.under_replicated > 0 || brokers.live < brokers.total)
    return badge("Cluster degraded", "warn");
  return badge("Cluster healthy", "good");
}

function show() {
  stopRefreshing();
  const segments = segmentsOfAddress();
  const status = live(api.cluster, (cluster) => [
    h("span", {}, `Served by broker ${cluster.node_id}`),
    health(cluster),
  ]);
  const brand = h(
    "a",
    { class: "brand", href: "#/" },
    h("img", { src: "icon.svg", alt: "" }),
    "Chiplog",
  );
  document.title = [...segments.slice(0, 2).reverse(), "Chiplog"].join(" · ");
  document.body.replaceChildren(
    h("header", {}, brand, tabs("#", SECTIONS, segments[0]), status.node),
    h("main", {}, pageAt(segments)),
  );
}

addEventListener("hashchange", show);
show();
