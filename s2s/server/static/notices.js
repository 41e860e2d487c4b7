// What went wrong, and what to do about it.

import { byId, element } from "./dom.js";

/** A failure with words for the user. */
export class Problem extends Error {
  constructor(title, advice) {
    super(advice);
    this.title = title;
  }
}

export function showProblem({ title = "Something went wrong", message }) {
  byId("notice").replaceChildren(element("p", "card", element("strong", "", title), message));
}

export function clearProblem() {
  byId("notice").replaceChildren();
}

/** For screen readers alone. */
export function announce(text) {
  byId("announcer").textContent = text;
}
