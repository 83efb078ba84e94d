// A chart opens over the page, large enough to read, and takes its controls with it.

(() => {
  const close = element("button", { type: "button", className: "close" }, "Close");
  const dialog = element("dialog", { className: "enlarged", ariaLabel: "Enlarged chart" }, close);
  close.addEventListener("click", () => dialog.close());
  document.body.append(dialog);

  // An open chart is an entry in the history, so that Back closes it and stays on the page.
  const isAtItsEntry = () => history.state?.enlarged;
  const leaveItsEntry = () => isAtItsEntry() && !dialog.open && history.back();
  dialog.addEventListener("close", leaveItsEntry);
  addEventListener("pageshow", leaveItsEntry); // after a reload
  addEventListener("popstate", () => (dialog.open ? dialog.close() : leaveItsEntry()));

  function enlarge(figure, button) {
    const gap = element("div");
    gap.style.height = `${figure.offsetHeight}px`;
    gap.style.margin = getComputedStyle(figure).margin;
    history.pushState({ enlarged: true }, "");
    figure.replaceWith(gap);
    dialog.append(figure);
    dialog.showModal();
    const putBack = () => {
      gap.replaceWith(figure);
      button.focus({ preventScroll: true });
    };
    dialog.addEventListener("close", putBack, { once: true });
  }

  for (const image of document.querySelectorAll("article img")) {
    let figure = image.closest("figure");
    if (!figure) {
      image.replaceWith((figure = element("figure", { className: "chart" })));
      figure.append(image);
    }
    const view = element("div", { className: "view" });
    const button = element("button", { type: "button", className: "enlarge" }, "Enlarge");
    image.replaceWith(view, button);
    view.append(image);
    button.addEventListener("click", () => enlarge(figure, button));
    image.addEventListener("click", () => dialog.open || enlarge(figure, button));
  }
})();
