// The state of the page, and the showing of it.

import { get, openRun } from "./api.js";
import { showCounts } from "./counts.js";
import { byId, showProblem, showStatus } from "./dom.js";
import { showExamples, showSeeds } from "./examples.js";
import { showFilters, showSheet, showTaxa, showTrust } from "./frame.js";
import { Grid } from "./grid.js";
import { Queue, isByLook } from "./queue.js";
import { inBackground } from "./turns.js";

export const run = await openRun().catch((error) => {
  showProblem(error.message);
  throw error;
});
export const grid = new Grid();
export const queue = new Queue(run.embeddings);

let counts = null;
let days = null;

export async function open(query) {
  const opening = queue.open(query, grid.capacity);
  if (isByLook(query) && !query.taxon) showStatus("Comparing images…");
  await opening.finally(() => isByLook(query) && !query.taxon && showStatus(""));
  showPage();
}

export async function advance() {
  await queue.advance(grid.capacity);
  showPage();
}

/** False if no earlier grid passes the test. */
export function goBack(test) {
  if (!queue.goBack(test)) return false;
  showPage();
  refreshTaxa();
  return true;
}

export function redraw() {
  grid.draw();
  showOwnExamples();
}

export function showOwnExamples() {
  const { query, taxon, seeds } = queue.page;
  if (seeds.length) showSeeds(seeds, grid);
  else showExamples(grid.tiles.length && !isByLook(query) ? taxon : null, grid);
}

/** Worst first. */
export async function distrustedDays() {
  if (!days) {
    const trust = await get("days");
    showTrust(trust);
    run.fits = trust.fits;
    showFilters(queue.query);
    days = trust.days.map(({ period }) => period);
  }
  return days;
}

// These keep out of the turns, so that nobody waits for figures.
export const refreshTaxa = inBackground(async () => {
  if (await queue.refreshTaxa()) showTaxa(queue.page, run);
});
export const recount = inBackground(async () => {
  counts = await get("counts");
  showCounts(counts);
  showSheet(queue.page, counts, run);
});

function showPage() {
  const { page } = queue;
  showProblem(page.problem);
  grid.show(page.tiles, page.query.queue);
  showFilters(page.query);
  showTaxa(page, run);
  showSheet(page, counts, run);
  showOwnExamples();
  if (!document.activeElement.closest("#filters, #picker")) byId("grid").focus();
  queue.fetchAhead(grid.capacity);
}
