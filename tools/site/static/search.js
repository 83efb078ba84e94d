// The search page: ranks the sections in searchindex.js, and quotes a line of each.

(() => {
  const MOST_RESULTS = 50;
  const [LETTERS_BEFORE, LETTERS_AFTER] = [70, 150];
  const POINTS = { wholeHeading: 12, inHeading: 6, inBold: 6, phrase: 4, headingWord: 1.5 };
  const count = (text, pattern) => text.match(pattern)?.length ?? 0;

  function score(section, { words, phrase }) {
    const { title, heading, text, terms, weight } = section;
    const own = `${heading} ${text}`;
    const has = (where) => (word) => count(where, word);
    if (!words.some(has(own)) || !words.every(has(`${title} ${own}`))) return 0;
    const isAll = (name) => name.match(phrase)?.[0].length >= name.length - 1;
    const each = words.map((word) => Math.log1p(count(text, word)));
    let points = each.reduce((a, b) => a + b) / words.length;
    points += (POINTS.headingWord * words.filter(has(heading)).length) / words.length;
    if (count(heading, phrase)) points += isAll(heading) ? POINTS.wholeHeading : POINTS.inHeading;
    if (terms.some(isAll)) points += POINTS.inBold; // as a term is where it is defined
    if (words.length > 1 && count(text, phrase)) points += POINTS.phrase;
    return weight * points;
  }

  function quotation(text, { phrase, any }) {
    const at = Math.max(text.search(count(text, phrase) ? phrase : any), 0);
    const [start, end] = [Math.max(at - LETTERS_BEFORE, 0), at + LETTERS_AFTER];
    let line = text.slice(start, end);
    if (start) line = line.replace(/^\S{0,30} /, "… ");
    return end < text.length ? line.replace(/ \S{0,30}$/, " …") : line;
  }

  function result(section, patterns, query) {
    const href = `${section.page}?${new URLSearchParams({ find: query })}#${section.anchor}`;
    const line = element("p", {}, quotation(section.text, patterns));
    markMatches(line.firstChild, patterns.any);
    const link = element("a", { href }, section.heading);
    if (section.heading !== section.title) link.prepend(element("small", {}, section.title), " ");
    return element("li", {}, link, line);
  }

  function summary(found) {
    if (!found) return "Nothing has all of those words. Try fewer.";
    if (found > MOST_RESULTS) return `The best ${MOST_RESULTS} of ${found} sections.`;
    return found === 1 ? "One section." : `${found} sections.`;
  }

  function show(query) {
    const patterns = patternsOf(query);
    const found = (patterns ? SECTIONS : [])
      .map((section) => ({ section, points: score(section, patterns) }))
      .filter(({ points }) => points > 0)
      .sort((a, b) => b.points - a.points);
    const best = found.slice(0, MOST_RESULTS).map(({ section }) => result(section, patterns, query));
    document.querySelector("#search-results").replaceChildren(...best);
    document.querySelector("#search-count").textContent = patterns ? summary(found.length) : "";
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
