// Which name to offer for a screen of look-alikes.

import { encode } from "./api.js";
import { UNSURE } from "./tiles.js";

const MAJORITY = 2 / 3;

const given = new Map();

export function noteName({ query }, name) {
  given.set(`${encode(query)}`, name);
}

/**
 * The one given to their last screen, that of the images matched, or that which the model gives
 * most of these `tiles`, if it `fits` the run. Otherwise null.
 */
export function suggestName({ query, seeds }, tiles, fits) {
  const own = seeds.map(({ label }) => label).filter((label) => label && label !== UNSURE);
  const models = fits ? tiles.map(({ predicted }) => predicted) : [];
  return given.get(`${encode(query)}`) ?? majorityOf(own) ?? majorityOf(models);
}

function majorityOf(names) {
  const share = (name) => names.filter((other) => other === name).length / names.length;
  return names.find((name) => share(name) >= MAJORITY) ?? null;
}
