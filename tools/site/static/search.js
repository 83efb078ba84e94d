// The search page: lists the sections that ranking.js finds, and quotes a line of each.

(() => {
  const MOST_RESULTS = 50;
  const [LETTERS_BEFORE, LETTERS_AFTER] = [70, 150];

  /** The line round the first match, or round the first in bold, which is the definition. */
  function quotation({ text, bold }, matchesIn) {
    const matches = matchesIn(text);
    const [at] = matches.find((span) => bold.includes(text.slice(...span))) ?? matches[0] ?? [0];
    const [start, end] = [Math.max(at - LETTERS_BEFORE, 0), at + LETTERS_AFTER];
    let line = text.slice(start, end);
    if (start) line = line.replace(/^\S{0,30} /, "… ");
    return end < text.length ? line.replace(/ \S{0,30}$/, " …") : line;
  }

  function result(section, matchesIn) {
    const matched = (text) => matchesIn(text).map((span) => text.slice(...span));
    const wordings = [...new Set([...matched(section.heading), ...matched(section.text)])];
    const href = `${section.page}?${new URLSearchParams(wordings.map((one) => ["find", one]))}#${section.anchor}`;
    const line = element("p", {}, quotation(section, matchesIn));
    if (line.firstChild) markWordings(line.firstChild, wordings);
    const link = element("a", { href }, section.heading);
    if (section.heading !== section.title) link.prepend(element("small", {}, section.title), " ");
    return element("li", {}, link, line);
  }

  function summary(found) {
    if (!found) return "Nothing matches. Try another word for it.";
    if (found > MOST_RESULTS) return `The best ${MOST_RESULTS} of ${found} sections.`;
    return found === 1 ? "One section." : `${found} sections.`;
  }

  function show(query) {
    const found = rank(query);
    const best = found?.sections.slice(0, MOST_RESULTS) ?? [];
    const results = best.map((section) => result(section, found.matchesIn));
    document.querySelector("#search-results").replaceChildren(...results);
    document.querySelector("#search-count").textContent = found ? summary(found.sections.length) : "";
  }

  const box = document.querySelector("#search input");
  box.value = new URLSearchParams(location.search).get("q") ?? "";
  box.addEventListener("input", () => {
    show(box.value);
    history.replaceState(null, "", `?${new URLSearchParams({ q: box.value })}`);
  });
  show(box.value);
  if (!box.value) box.focus();
})();
