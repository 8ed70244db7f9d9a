// All that surrounds the grid: headings, the lists of queues and taxa, filters, and the sheet that
// takes the grid's place when there are no images to show.

import { byId, element, images, number, percent } from "./dom.js";
import { isByLook } from "./queue.js";

const SUBTITLES = {
  draw: ", drawn at random",
  day: " on this day",
  doubtful: " among the most doubtful",
  any: "",
  checked: " with this label, latest first",
  groups: ", most typical first. Select the odd ones, and name the rest",
  like: ", nearest first. Select the odd ones, and name the rest",
};
const UNLIKE_TRAINING = ", least like any training image first";
const UNLIKE_THE_RUN =
  ", least like the rest of this run first: the model has no training embeddings";

export function showRun(run) {
  document.title = `${run.name} · codend review`;
  byId("run-name").textContent = run.name;
  byId("run-facts").textContent = `${images(run.images)} · ${run.who}`;
  byId("strange-text").textContent = run.knows_training ? "Unlike training" : "Unlike the rest";
}

export function showTrust({ days, accuracy, fits }) {
  const option = (day) =>
    new Option(
      `${day.period}: about ${percent(day.estimated_accuracy)} right, ${images(day.images)}`,
      day.period,
    );
  byId("day").replaceChildren(...days.map(option));
  byId("day-count").textContent = days.length || "";
  byId("run-trust").textContent = fits
    ? `The model gets about ${percent(accuracy)} right`
    : "The model does not fit these images: see codend info";
  document.body.classList.toggle("misfit", !fits);
}

export function showTaxa({ query, taxon, taxa, tiles }, run) {
  const isChecked = query.queue === "checked";
  const listed = isByLook(query) ? "By their looks" : "The model says";
  const heads = taxa.length ? (isChecked ? ["Your labels", "images"] : [listed, "to check"]) : [];
  byId("taxa-heading").replaceChildren(
    ...heads.map((head, at) => element(at ? "span" : "div", "", head)),
  );
  const buttons = taxa.map(({ name, left }) => {
    const figure = element("span", "left", left ? number(left) : "✓");
    const button = element("button", left ? "" : "done", element("span", "name", name), figure);
    button.dataset.taxon = name;
    return Object.assign(button, { tabIndex: -1, title: name, ariaCurrent: name === taxon });
  });
  byId("taxa").replaceChildren(...buttons);
  byId("taxa").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  const left = taxa.find(({ name }) => name === taxon)?.left ?? 0;
  const facts = isChecked ? images(left) : `${number(left)} to check`;
  byId("title").textContent = tiles.length ? taxon : "";
  const order = SUBTITLES[query.queue] ?? (run.knows_training ? UNLIKE_TRAINING : UNLIKE_THE_RUN);
  byId("subtitle").textContent = byId("subtitle").title = tiles.length ? facts + order : "";
}

export function showFilters({ queue, from, to, order }) {
  for (const button of byId("queues").children) button.ariaCurrent = button.dataset.queue === queue;
  byId("day").hidden = queue !== "day" || !from;
  byId("day").value = from;
  byId("dates").hidden = queue !== "any";
  if (document.activeElement.closest("#dates")) return;
  byId("from").value = from ?? "";
  byId("to").value = to ?? "";
  byId("order").value = order ?? "doubtful";
}

/** `counts` is null until they have come. */
export function showSheet(page, counts, run) {
  byId("sheet").hidden = page.tiles.length > 0;
  const isAboutCounts =
    ["draw", "counts"].includes(page.query.queue) && !page.taxa.some(({ left }) => left);
  const [title, text] = isAboutCounts ? countsWords(counts, run) : emptyWords(page, run);
  byId("sheet-title").textContent = title;
  byId("sheet-text").textContent = text;
  byId("all-counts").hidden = byId("draw").hidden = !isAboutCounts || !counts;
}

function countsWords(counts, run) {
  if (!counts) return ["Counting…", ""];
  const { drawn, answered, advice } = counts;
  if (!drawn) {
    const start = " If the model is new to this camera, press 7 and name some groups first.";
    return [
      "Correct the counts",
      "Check a few hundred images drawn at random, and codend corrects the counts of the whole " +
        "run, with intervals. Images that you pick out in the other queues count only as " +
        `themselves.${run.embeddings ? start : ""}`,
    ];
  }
  if (answered < drawn)
    return ["The counts so far", `${images(drawn - answered)} of the draw are left: press 1.`];
  return [
    "The draw is checked",
    `${advice} To save the counts, run codend counts with --method reviewed.`,
  ];
}

function emptyWords({ query, taxon, taxa }, run) {
  if (isByLook(query) && !run.embeddings) {
    return [
      "This run has no embeddings",
      "Images are compared by them. Run codend classify ARCHIVE --embeddings -o NEW_RUN, and " +
        "then codend labels NEW_RUN --add RUN to carry your labels over.",
    ];
  }
  if (query.queue === "like" && !query.like.length)
    return ["More like what?", "Choose an image in any other queue, and press 9."];
  if (query.queue === "day" && !query.from)
    return ["No day is distrusted", "Press 4 to check any dates."];
  if (query.queue === "checked") return ["Nothing is checked yet", "Press 1 to begin."];
  if (taxa.some(({ left }) => left))
    return [`Nothing of ${taxon} is left here`, "Press Enter to go on."];
  if (!taxa.length) return ["No images here", query.from || query.to ? "Try other dates." : ""];
  const next = { day: "Press 2 for the next day.", groups: "Press 7 to group what is left." };
  return ["All of these are checked", next[query.queue] ?? "Choose another queue."];
}
