// Numbers and bytes as people read them.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null} value */
export const count = (value) => (value === null ? UNKNOWN : whole.format(value));

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${whole.format(share * 100)}%`;

/** @param {number} value */
export const perSecond = (value) => `${short.format(value)}/s`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${rough.format(value / 1000 ** power)} ${units[power]}`;
}

/** @param {number} value */
export const bytesPerSecond = (value) => `${bytes(value)}/s`;

/** @param {number} value */
export const seconds = (value) =>
  value < 1 ? `${rough.format(value * 1000)} ms` : `${rough.format(value)} s`;

const TIME_UNITS_MS = { day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000 };

/**
 * A setting's long number in a larger unit, if its key tells which.
 * @type {(key: string, value: number) => string | undefined}
 */
export function gloss(key, value) {
  if (!Number.isSafeInteger(value) || value < 1000) return undefined;
  if (/\.(rate|per\.second)$/.test(key)) return bytesPerSecond(value);
  if (key.endsWith(".bytes")) return bytes(value);
  const unit = Object.entries(TIME_UNITS_MS).find(([, millis]) => value % millis === 0);
  return key.endsWith(".ms") && unit ? counted(value / unit[1], unit[0]) : undefined;
}

/**
 * In UTC. A producer may give a time that no calendar holds, and that stays a number.
 * @param {number} millis
 */
export function time(millis) {
  const date = new Date(millis);
  return Number.isNaN(date.getTime())
    ? String(millis)
    : date.toISOString().replace("T", " ").slice(0, -1);
}

/**
 * Spells out control characters, and those that would reorder the text around them.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu,
    (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** @param {string} base64 */
export const hex = (base64) =>
  Array.from(atob(base64), (it) => it.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
