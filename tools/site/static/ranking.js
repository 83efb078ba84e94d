// Ranks the sections in searchindex.js, by BM25 with more weight on headings and definitions.
// The stemmer and the stop words are Sphinx's, from language_data.js.

const rank = (() => {
  const WORD = /[\p{L}\p{N}]+/gu;
  const SUBJECT = "FlashAttention"; // every page is about it, whether or not it says so
  const [SATURATION, LENGTH_MATTERS] = [1.2, 0.5]; // BM25's k1 and b
  const POINTS = { heading: 1.5, bold: 1.5, title: 0.3, inARow: 0.5, glossarysLesson: 0.5 };

  const [stemmer, known] = [new Stemmer(), new Map()];
  const stemOf = (word) => known.get(word) ?? known.set(word, stemmer.stemWord(word)).get(word);
  const wordsOf = (text) => (text.match(WORD) ?? []).map((word) => word.toLowerCase());
  const stemsOf = (text) => wordsOf(text).map(stemOf);
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

  const sections = INDEX.sections.map((section) => ({
    section,
    title: stemsOf(`${SUBJECT} ${section.title}`),
    heading: stemsOf(section.heading),
    bold: section.bold.map(stemsOf),
    text: stemsOf(section.text),
  }));
  const glossary = INDEX.glossary.map(({ names, lessons }) => ({ names: names.map(stemsOf), lessons }));
  const meanLength = sum(sections.map(({ text }) => text.length)) / sections.length;
  const vocabulary = [...known.keys()];
  const [stems, commonStems] = [new Set(known.values()), new Set([...stopwords].map(stemOf))];

  const isAt = (text, at, name) => name.every((stem, n) => text[at + n] === stem);

  /** Each [start, end) at which the stems spell one of the names. */
  function placesOf(names, text) {
    const places = [];
    for (const name of names) {
      for (let at = text.indexOf(name[0]); at >= 0; at = text.indexOf(name[0], at + 1)) {
        if (isAt(text, at, name)) places.push([at, at + name.length]);
      }
    }
    return places.sort((a, b) => a[0] - b[0] || b[1] - a[1]);
  }

  /** A word that the course lacks may be half typed. */
  function namesOf(word) {
    if (word.length < 3 || stems.has(stemOf(word))) return [[stemOf(word)]];
    const completions = vocabulary.filter((longer) => longer.startsWith(word)).map(stemOf);
    return [...new Set(completions)].map((stem) => [stem]);
  }

  /** The things that a query asks for: terms of the glossary, by all their names, or else words. */
  function termsOf(words) {
    const [asked, terms] = [words.map(stemOf), []];
    for (let at = 0; at < words.length; ) {
      const lengthOf = ({ names }) => Math.max(0, ...names.map((name) => isAt(asked, at, name) ? name.length : 0));
      const term = glossary.reduce((best, other) => (lengthOf(other) > lengthOf(best) ? other : best));
      if (lengthOf(term)) terms.push(term);
      else if (!stopwords.has(words[at])) terms.push({ names: namesOf(words[at]), lessons: [] });
      at += lengthOf(term) || 1;
    }
    return terms.length ? terms : [{ names: [asked], lessons: [] }];
  }

  /** How much of a heading, or of a phrase in bold, is the names: from 0 to 1. */
  function shareOf(names, phrase) {
    const places = placesOf(names, phrase);
    const isNamed = (_, at) => places.some(([start, end]) => start <= at && at < end);
    const counts = (stem, at) => isNamed(stem, at) || !(commonStems.has(stem) || /^\d+$/.test(stem));
    return places.length && phrase.filter(isNamed).length / phrase.filter(counts).length;
  }

  function pointsOf({ names, lessons }, { section, title, heading, bold, text }) {
    const count = placesOf(names, text).length;
    const damping = SATURATION * (1 - LENGTH_MATTERS + (LENGTH_MATTERS * text.length) / meanLength);
    const points =
      count / (count + damping) +
      POINTS.heading * Math.sqrt(shareOf(names, heading)) +
      POINTS.bold * Math.max(0, ...bold.map((phrase) => shareOf(names, phrase)));
    const isItsLesson = points && lessons.includes(section.lesson);
    const isInTitle = placesOf(names, title).length;
    return points + (isItsLesson ? POINTS.glossarysLesson : 0) + (isInTitle ? POINTS.title : 0);
  }

  /** Where the names are in a piece of text, as [start, end) in letters. */
  function spansOf(names, text) {
    const words = [...text.matchAll(WORD)];
    const endOf = (word) => word.index + word[0].length;
    return placesOf(names, stemsOf(text)).map(([start, end]) => [words[start].index, endOf(words[end - 1])]);
  }

  /** The sections that match, best first, and a function that finds the matches in a text. */
  return (query) => {
    const words = wordsOf(query);
    if (!words.length) return null;
    const terms = termsOf(words);
    const inARow = { names: [words.map(stemOf)], lessons: [] };
    const table = terms.map((term) => sections.map((section) => pointsOf(term, section)));
    const rarity = table.map((row) => Math.log(1 + sections.length / (1 + row.filter(Boolean).length)));
    const scored = sections.map((indexed, at) => {
      const mean = (of) => sum(table.map((row, n) => rarity[n] * of(row[at]))) / sum(rarity);
      const bonus = terms.length > 1 ? POINTS.inARow * pointsOf(inARow, indexed) : 0;
      const coverage = mean((points) => Number(points > 0));
      return { section: indexed.section, points: indexed.section.weight * coverage * (mean(Number) + bonus) };
    });
    const found = scored.filter(({ points }) => points > 0).sort((a, b) => b.points - a.points);
    const matchesIn = (text) => {
      const whole = terms.length > 1 ? spansOf(inARow.names, text) : [];
      return whole.length ? whole : spansOf(terms.flatMap(({ names }) => names), text);
    };
    return { sections: found.map(({ section }) => section), matchesIn };
  };
})();
