// Whatever is wider than the page scrolls, and shows that it does: a phone draws no scroll bar.

(() => {
  const WITH_A_HINT = ".formula.displayed, .table-wrapper";
  const hints = new Map();

  function shadeEdges(box) {
    box.classList.toggle("more-left", box.scrollLeft > 1);
    box.classList.toggle("more-right", box.scrollWidth - box.clientWidth - box.scrollLeft > 1);
  }

  function update(box) {
    const scrolls = box.scrollWidth > box.clientWidth + 1;
    shadeEdges(box);
    if (scrolls) box.tabIndex = 0;
    else box.removeAttribute("tabindex");
    if (hints.has(box)) hints.get(box).hidden = !scrolls;
  }

  // It also reports a box when its fold opens.
  const observer = new ResizeObserver((entries) => entries.forEach(({ target }) => update(target)));
  for (const box of document.querySelectorAll("article :is(.formula, .table-wrapper, pre)")) {
    if (box.matches(WITH_A_HINT)) {
      const hint = element("div", { className: "scroll-hint", hidden: true }, "Scroll for the rest →");
      hints.set(box, hint);
      box.before(hint);
    }
    box.addEventListener("scroll", () => shadeEdges(box), { passive: true });
    observer.observe(box);
  }
})();
