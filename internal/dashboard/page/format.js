// Numbers, sizes and times, as people read them.

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const whole = (n) => Math.round(n).toLocaleString("en");
export const rate = (n) => (n > 0 && n < 10 ? n.toFixed(1) : whole(n));

// tally keeps a number on one line with its word, and count makes that a plural.
export const tally = (n, word) => `${whole(n)}\u00a0${word}`;
export const count = (n, noun) => tally(n, n === 1 ? noun : `${noun}s`);

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

// percent rounds down, so that 100% means all.
export const percent = (share) => (Number.isNaN(share) ? "–" : `${Math.floor(share * 1000 + 1e-9) / 10}%`);

export function bytes(n) {
  const rounded = Number(n.toPrecision(3));
  const power = Math.min(4, Math.floor(Math.log10(Math.max(rounded, 1)) / 3));
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function period(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export function latency(milliseconds) {
  if (milliseconds >= 999.5) return `${Number((milliseconds / 1000).toFixed(1))} s`;
  return `${Number(milliseconds.toFixed(milliseconds < 10 ? 1 : 0))} ms`;
}

const clocks = Object.fromEntries(["short", "medium"].map((timeStyle) => [timeStyle, new Intl.DateTimeFormat("en-GB", { timeStyle })]));

// clock is the local time of day at a Unix time. The short style has no seconds.
export const clock = (time, style = "medium") => clocks[style].format(time * 1000);

export const unix = (text) => Date.parse(text) / 1000;
