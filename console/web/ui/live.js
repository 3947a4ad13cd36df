// Parts of a page that show what the API says. What a person types lives outside them.

import { h, update } from "./dom.js";
import { problem } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @typedef {{ node: HTMLElement, refresh: () => Promise<void> }} Region */

const REFRESH_MS = 2000;

/** @type {Set<Region>} */
const liveRegions = new Set();

/**
 * Loads at each `refresh`. After a failure it shows why, above what it last knew.
 * @type {<T>(load: () => Promise<T>, render: (data: T) => Content) => Region}
 */
export function onDemand(load, render) {
  const [trouble, body] = [
    h("div", {}),
    h("div", { class: "body" }, h("p", { class: "empty" }, "Loading…")),
  ];
  const node = h("div", { class: "region blank" }, trouble, body);
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    try {
      const data = await load();
      // An earlier request must not undo a later one.
      if (turn !== latest) return;
      update(body, render(data));
      update(trouble, null);
      node.className = "region";
    } catch (error) {
      if (turn !== latest) return;
      update(trouble, problem(error));
      node.classList.add("stale");
    }
  }

  return { node, refresh };
}

/**
 * Like `onDemand`, and refreshes by itself for as long as the page is in view.
 * @type {typeof onDemand}
 */
export function live(load, render) {
  const region = onDemand(load, render);
  liveRegions.add(region);
  void keepFresh(region);
  return region;
}

/** @param {Region} region */
async function keepFresh(region) {
  while (liveRegions.has(region)) {
    if (!document.hidden) await region.refresh();
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

export function refreshAll() {
  liveRegions.forEach((region) => void region.refresh());
}

export function stopRefreshing() {
  liveRegions.clear();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
