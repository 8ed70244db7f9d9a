// What each command does, from a key or the mouse.

import { byId, images, showStatus } from "./dom.js";
import { showExamples } from "./examples.js";
import { showRun } from "./frame.js";
import { listenToKeys } from "./keys.js";
import { confirm, draw, label, undo } from "./labelling.js";
import { noteName, suggestName } from "./naming.js";
import { openPicker } from "./picker.js";
import { isByLook } from "./queue.js";
import { advance, distrustedDays, goBack, open, recount, redraw } from "./screen.js";
import { grid, queue, run, showOwnExamples } from "./screen.js";
import { UNSURE } from "./tiles.js";
import { inBackground, inTurn } from "./turns.js";

const MOST_SEEDS = 9;

async function nextDay() {
  const days = await distrustedDays();
  const shown = queue.query.queue === "day" ? days.indexOf(queue.query.from) : -1;
  const day = days[(shown + 1) % days.length];
  await open({ queue: "day", from: day, to: day });
}

async function stepTaxon(step) {
  const names = queue.page.taxa
    .filter(({ name, left }) => left || name === queue.page.taxon)
    .map(({ name }) => name);
  const taxon = names.at((names.indexOf(queue.page.taxon) + step) % names.length);
  if (taxon) await open({ ...queue.query, taxon });
}

function pick(options, onPick) {
  const onClose = (name) => {
    showOwnExamples();
    if (name) onPick(name);
  };
  openPicker({ ...options, onHighlight: (name) => showExamples(name, grid), onClose });
}

/** A model's classes must not complete the new names typed for a camera that it does not fit. */
const namesOffered = () => (isByLook(queue.query) && run.fits === false ? run.used : run.classes);

/** Look-alikes have no one label to confirm, so Enter asks for theirs. */
function nameTheRest() {
  const [{ page }, tiles] = [queue, grid.rest];
  const options = { title: `Label ${images(tiles.length)} as`, names: namesOffered() };
  pick({ ...options, allowsNew: true, suggested: suggestName(page, tiles, run.fits) }, (name) => {
    if (queue.page !== page) return showStatus("Not saved: other images have come meanwhile");
    if (!grid.isLarge) noteName(page, name);
    confirm(name);
  });
}

function enter(event) {
  if (queue.query.queue === "strange") return commands[grid.isLarge ? "right" : "skip"](event);
  return isByLook(queue.query) && grid.rest.length ? nameTheRest() : confirm();
}

function escape() {
  if (grid.isLarge) return commands.large();
  if (grid.selected.size || queue.query.queue !== "like") return grid.select([]);
  inTurn(() => goBack(({ query }) => query.queue !== "like"));
}

function moreLikeThis() {
  const like = grid.targets.slice(0, MOST_SEEDS).map(({ id }) => id);
  inTurn(() => open({ queue: "like", like }));
}

function resize(step) {
  grid.resize(step);
  inTurn(() => open(queue.query));
}

const goTo = (changes) => inTurn(() => open({ ...queue.query, ...changes }));
const move = (step, event) => grid.moveTo(grid.cursor + step, event.shiftKey);

const commands = {
  left: (event) => move(-1, event),
  right: (event) => move(1, event),
  up: (event) => (grid.tiles.length ? move(-grid.columns, event) : byId("sheet").scrollBy(0, -80)),
  down: (event) => (grid.tiles.length ? move(grid.columns, event) : byId("sheet").scrollBy(0, 80)),
  toggle: () => grid.toggle(),
  selectAll: () =>
    grid.select(grid.tiles.filter((tile) => !tile.label || queue.query.queue === "checked")),
  escape,
  large() {
    grid.isLarge = !grid.isLarge && grid.tiles.length > 0;
    grid.mark();
  },
  relabel(event) {
    const tiles = grid.targets.filter((tile) => tile.src);
    const options = {
      title: `Label ${images(tiles.length)} as`,
      names: namesOffered(),
      allowsNew: true,
    };
    if (tiles.length) pick({ ...options, typed: event.key }, (name) => label(tiles, name));
  },
  unsure: () => label(grid.targets, UNSURE),
  confirm: enter,
  undo: () => inTurn(undo),
  skip: () => inTurn(advance),
  back: () => inTurn(() => goBack()),
  previousTaxon: () => inTurn(() => stepTaxon(-1)),
  nextTaxon: () => inTurn(() => stepTaxon(1)),
  findTaxon() {
    const others = isByLook(queue.query) ? [] : run.classes;
    const names = new Set([...queue.page.taxa.map(({ name }) => name), ...others]);
    pick({ title: "Go to", names: [...names] }, (taxon) => goTo({ taxon }));
  },
  day: () => inTurn(nextDay),
  like: moreLikeThis,
  ...Object.fromEntries(
    ["draw", "doubtful", "any", "checked", "counts", "groups", "strange"].map((name) => [
      name,
      () => inTurn(() => open({ queue: name })),
    ]),
  ),
  larger: () => resize(1),
  smaller: () => resize(-1),
  switchSizes() {
    grid.switchSizes();
    redraw();
  },
  focusGrid: () => byId("grid").focus(),
  focusFields() {
    const field = ["day", "from", "draw-size"].map(byId).find((one) => one.offsetParent);
    field?.focus();
    field?.select?.();
  },
  help: () => byId("help").showModal(),
};

listenToKeys((name, event) => commands[name](event));
new ResizeObserver(redraw).observe(byId("stage"));
addEventListener("click", (event) => {
  const { command, queue: name, taxon } = event.target.closest("button")?.dataset ?? {};
  const tile = event.target.closest("#grid .tile");
  if (command ?? name) commands[command ?? name](event);
  if (taxon) goTo({ taxon });
  if (tile) grid.moveTo([...byId("grid").children].indexOf(tile), event.shiftKey);
  if (tile && !event.shiftKey) grid.toggle();
});
byId("stage").ondblclick = (event) => event.target.closest(".tile") && commands.large();
byId("day").onchange = ({ target }) => goTo({ from: target.value, to: target.value, taxon: null });
byId("dates").onchange = () => {
  const [from, to, order] = ["from", "to", "order"].map((id) => byId(id).value);
  if (byId("filters").checkValidity()) goTo({ from, to, order });
};
byId("draw").onsubmit = (event) => {
  event.preventDefault();
  commands.focusGrid();
  inTurn(() => draw(byId("draw-size").valueAsNumber));
};

showRun(run);
inTurn(async () => {
  await open(queue.query);
  // In a large run these take seconds, which the second grid should not have to share.
  inBackground(async () => {
    await queue.ahead?.catch(() => {});
    recount();
    await distrustedDays();
  })();
});
