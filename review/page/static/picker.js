// Choosing a name by typing. It covers the list of queues, so the images stay in sight.

import { byId, element } from "./dom.js";

const MOST_SHOWN = 60;

const fold = (name) =>
  name
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[\s_]+/g, " ")
    .trim();

/** The name itself first; then those that begin so, those with a word that does, and any others. */
function matches(names, typed) {
  const words = fold(typed).split(" ");
  const rank = (name) => {
    const folded = fold(name);
    if (!words.every((word) => folded.includes(word))) return -1;
    if (folded === fold(typed)) return 0;
    if (folded.startsWith(words[0])) return 1;
    return folded.includes(` ${words[0]}`) ? 2 : 3;
  };
  const ranked = names.map((name) => ({ name, rank: rank(name) })).filter((one) => one.rank >= 0);
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, MOST_SHOWN);
}

/**
 * It opens with a letter `typed`, or with a `suggested` name that typing replaces.
 * `onHighlight` hears of each name on the way, and `onClose` of the one taken, or of null.
 */
export function openPicker({ title, names, typed, suggested, allowsNew, onHighlight, onClose }) {
  const [input, list] = [byId("picker-text"), byId("picker-options")];
  let options = [];
  let place = 0;

  function close(name) {
    input.onblur = null;
    byId("picker").hidden = true;
    byId("grid").focus();
    onClose(name);
  }

  function highlight(wanted) {
    place = wanted == null ? -1 : (wanted + options.length) % options.length;
    [...list.children].forEach((node, at) => (node.ariaSelected = at === place));
    list.children[place]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `option-${place}`);
    if (options[place]) onHighlight(options[place].name);
  }

  function drawOption({ name, isNew }, at) {
    const node = element("li", isNew ? "new" : "", isNew ? `Add the class “${name}”` : name);
    return Object.assign(node, { id: `option-${at}`, role: "option", onclick: () => close(name) });
  }

  input.oninput = () => {
    options = matches(names, input.value);
    if (allowsNew && fold(input.value) && options[0]?.rank !== 0) {
      options.push({ name: input.value.trim(), isNew: true });
    }
    list.replaceChildren(...options.map(drawOption));
    highlight(allowsNew && !input.value ? null : 0); // or a second Enter would give any label
  };
  input.onkeydown = (event) => {
    event.stopPropagation();
    const action = {
      ArrowDown: () => highlight(place + 1),
      ArrowUp: () => highlight(Math.max(place, 0) - 1),
      Tab: () => highlight(place + (event.shiftKey ? -1 : 1)),
      Enter: () => !event.repeat && options[place] && close(options[place].name),
      Escape: () => close(null),
    }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  };
  input.onblur = () => close(null);
  list.onmousedown = (event) => event.preventDefault(); // or the input would lose the focus

  byId("picker-title").textContent = title;
  byId("picker").hidden = false;
  input.value = typed ?? suggested ?? "";
  input.focus();
  if (suggested) input.select();
  input.oninput();
}
