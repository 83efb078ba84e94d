// On a page reached from the search: marks the words in their section, and opens a fold if it must.

/** Wraps in <mark> each of the wordings that a text node has, and returns the marks. */
function markWordings(node, wordings) {
  const longestFirst = [...wordings].sort((a, b) => b.length - a.length);
  const literals = longestFirst.map((wording) => wording.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(`(?<![\\p{L}\\p{N}])(?:${literals.join("|")})(?![\\p{L}\\p{N}])`, "gu");
  const matches = [...node.data.matchAll(pattern)].filter((match) => match[0]);
  const marks = matches.reverse().map((match) => {
    const found = node.splitText(match.index);
    found.splitText(match[0].length);
    const mark = element("mark");
    found.replaceWith(mark);
    mark.append(found);
    return mark;
  });
  return marks.reverse();
}

(() => {
  const wordings = new URLSearchParams(location.search).getAll("find");
  const section = wordings.length && document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!section) return;

  const walker = document.createTreeWalker(section, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    const isText = !parent.closest("script, math, button, .controls, .fold > summary");
    if (isText && parent.closest("section") === section) nodes.push(walker.currentNode);
  }
  const marks = nodes.flatMap((node) => markWordings(node, wordings));
  const inView = marks.filter((mark) => !mark.closest("details"));
  const isProminent = (mark) => mark.closest("h1, h2, h3, h4, strong");
  const best = inView.find(isProminent) ?? inView[0] ?? marks[0];
  best?.closest("details")?.setAttribute("open", "");
  // The browser scrolls to the section as the page loads, so this has to come after.
  const scroll = () => best?.scrollIntoView({ block: "center", behavior: "instant" });
  addEventListener("load", () => requestAnimationFrame(scroll));
})();
