// A button under the title that opens every fold on the page, or closes them again.

(() => {
  const folds = [...document.querySelectorAll("article details")];
  if (!folds.length) return;
  const areOpen = () => folds.every((fold) => fold.open);
  const setAll = (open) => folds.forEach((fold) => (fold.open = open));

  const button = element("button", { type: "button", className: "all-folds" });
  const relabel = () => (button.textContent = areOpen() ? "Close all folds" : "Open all folds");
  button.addEventListener("click", () => setAll(!areOpen()));
  folds.forEach((fold) => fold.addEventListener("toggle", relabel));
  relabel();
  document.querySelector("article h1").after(button);
})();
