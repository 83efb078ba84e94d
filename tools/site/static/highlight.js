// On a page reached from the search: marks the words in their section, and opens their folds.

(() => {
  const patterns = patternsOf(new URLSearchParams(location.search).get("find") ?? "");
  const section = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!patterns || !section) return;

  const walker = document.createTreeWalker(section, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    const isText = !parent.closest("script, math, button, .controls, .fold > summary");
    if (isText && parent.closest("section") === section) nodes.push(walker.currentNode);
  }
  const hasPhrase = nodes.some((node) => node.data.search(patterns.phrase) >= 0);
  const marks = nodes.flatMap((node) => markMatches(node, hasPhrase ? patterns.phrase : patterns.any));
  for (const fold of section.querySelectorAll("details")) {
    if (marks.some((mark) => fold.contains(mark))) fold.open = true;
  }
  // The browser scrolls to the section as the page loads, so this has to come after.
  const scroll = () => marks[0]?.scrollIntoView({ block: "center", behavior: "instant" });
  addEventListener("load", () => requestAnimationFrame(scroll));
})();
