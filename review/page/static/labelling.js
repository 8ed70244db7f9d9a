// What changes the run. Nothing shows as labelled until the server has it on disk.

import { post } from "./api.js";
import { images, showProblem, showStatus } from "./dom.js";
import { forgetCheckedExamples } from "./examples.js";
import { isByLook } from "./queue.js";
import { advance, goBack, grid, open, queue, recount, refreshTaxa, run } from "./screen.js";
import { inTurn } from "./turns.js";

export function label(tiles, name) {
  if (!tiles.length) return;
  letGo(tiles);
  inTurn(async () => {
    const labels = tiles.map(({ id }) => ({ id, label: name }));
    const saved = await save("labels", { labels }).catch((error) => {
      // Selected again, so that an Enter that is already waiting does not confirm them.
      grid.select([...grid.selected, ...tiles]);
      throw error;
    });
    showStatus(`Saved: ${images(tiles.length)} as ${saved.labels[0].label}`);
  });
}

/** Label the rest as `name` or, with none, as the model does, and go on. */
export function confirm(name) {
  const [seen, meant] = [queue.page, grid.rest];
  const goesOn = !grid.isLarge || grid.cursor === grid.tiles.length - 1;
  letGo(meant);
  inTurn(async () => {
    if (queue.page !== seen) return; // pressed before these images showed
    const tiles = meant.filter((tile) => !tile.label && !grid.selected.has(tile));
    if (tiles.length) {
      const labels = tiles.map(({ id, predicted }) => ({ id, label: name ?? predicted }));
      await save("labels", { labels, keep: true });
      const how = name ? `as ${name}` : `confirmed as ${seen.taxon}`;
      showStatus(`Saved: ${images(tiles.length)} ${how}`);
    }
    if (!goesOn) return;
    // Those taken out of a group need no name: they come again when the rest is regrouped.
    if (isByLook(seen.query) && !grid.isLarge) return advance();
    if (!grid.tiles.some((tile) => tile.src && !tile.label)) return advance();
    if (!tiles.length && grid.selected.size)
      showStatus("Type a class for those selected, or press Esc");
    grid.isLarge = false;
    grid.mark();
  });
}

export async function undo() {
  const { labels, taxon } = await save("undo");
  showStatus(labels.length ? `Undone: ${images(labels.length)}` : "Nothing to undo");
  const holdsThem = (page) => page.tiles.some(({ id }) => id === labels[0].id);
  if (labels.length && !holdsThem(queue.page) && !goBack(holdsThem))
    await open(isByLook(queue.query) ? queue.query : { ...queue.query, taxon });
}

export async function draw(count) {
  showStatus("Drawing…");
  const { drawn } = await post("draw", { images: count }).finally(() => showStatus(""));
  showStatus(`Saved: a draw of ${images(drawn)}`);
  await open({ queue: "draw" });
  recount();
}

/** At once, since the next key may be pressed before these are saved. */
function letGo(tiles) {
  grid.select([...grid.selected].filter((tile) => !tiles.includes(tile)));
  if (grid.isLarge) grid.moveTo(grid.cursor + 1);
}

async function save(path, body) {
  const saved = await post(path, body);
  queue.relabel(saved.labels);
  Object.assign(run, { classes: saved.classes, used: saved.used });
  showProblem(queue.page.problem);
  grid.draw();
  forgetCheckedExamples();
  refreshTaxa();
  recount();
  return saved;
}
