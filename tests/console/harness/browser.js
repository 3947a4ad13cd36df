import { chromium } from "playwright-core";

import { PATIENCE_MS } from "./wait.js";

/** A page, and every script error and breach of the content security policy that it meets. */
export async function openBrowser() {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    const isRefusal =
      message.text().startsWith("Failed to load resource") &&
      message.location().url.includes("/api/");
    if (message.type() === "error" && !isRefusal) faults.push(message.text());
  });
  return { browser, page, faults };
}
