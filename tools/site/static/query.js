// What a query matches. The search page and the page that it leads to must agree on that.

const COMMON_WORDS = new Set("a an and are do does how in is it of on the to what why".split(" "));
const WORD = /[\p{L}\p{N}_]+/gu;

/** A pattern for each word that matters, one for them in a row, and one for any of them. */
function patternsOf(query) {
  const all = query.toLowerCase().match(WORD) ?? [];
  const rare = all.filter((word) => !COMMON_WORDS.has(word));
  const words = rare.length ? rare : all;
  if (!words.length) return null;
  const inARow = all.slice(all.indexOf(words[0]), all.lastIndexOf(words.at(-1)) + 1);
  const compiled = (source) => new RegExp(`(?<![\\p{L}\\p{N}])(?:${source})`, "giu");
  return {
    words: words.map((word) => compiled(formsOf(word))),
    phrase: compiled(inARow.map(formsOf).join("[^\\p{L}\\p{N}]{1,3}")),
    any: compiled(words.map(formsOf).join("|")),
  };
}

/** "tiles" finds "tile" and "tiled", but 8 does not find 8192. */
function formsOf(word) {
  if (word.length < 3 || /\d$/.test(word)) return `${word}(?![\\p{L}\\p{N}])`;
  return `${word.replace(/(?<=\p{L}{4})ing$|(?<=\p{L}{2}[^e])ed$|(?<=\p{L}{2}[^s])s$/u, "")}\\p{L}*`;
}

/** Wraps each match in a text node in <mark>, and returns the marks. */
function markMatches(node, pattern) {
  const marks = [...node.data.matchAll(pattern)].reverse().map((match) => {
    const found = node.splitText(match.index);
    found.splitText(match[0].length);
    const mark = document.createElement("mark");
    found.replaceWith(mark);
    mark.append(found);
    return mark;
  });
  return marks.reverse();
}
