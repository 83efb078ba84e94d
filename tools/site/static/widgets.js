// Gives each widget its controls, which choose among the frames that widgets.py drew.

for (const figure of document.querySelectorAll("figure.widget")) {
  const { controls, start, frames } = JSON.parse(figure.querySelector("script").textContent);
  const image = figure.querySelector("img");
  const setting = [...start];

  // A control's choices can depend on the controls before it, as a kernel's steps do.
  const framesUpTo = (end) =>
    frames.filter((frame) => setting.slice(0, end).every((label, at) => frame.setting[at] === label));
  const choicesOf = (at) => [...new Set(framesUpTo(at).map((frame) => frame.setting[at]))];

  function checkbox(name, choose) {
    const input = element("input", { type: "checkbox" });
    input.addEventListener("change", () => choose(Number(input.checked)));
    const show = (_choices, index) => (input.checked = index === 1);
    return { node: element("label", {}, input, name), show };
  }

  function menu(name, choose) {
    const select = element("select");
    select.addEventListener("change", () => choose(select.selectedIndex));
    const show = (choices, index) => {
      select.replaceChildren(...choices.map((choice) => new Option(choice)));
      select.selectedIndex = index;
    };
    return { node: element("label", {}, name, select), show };
  }

  function slider(name, choose) {
    const input = element("input", { type: "range", min: 0, ariaLabel: name });
    const value = element("output");
    input.addEventListener("input", () => choose(input.valueAsNumber));
    const show = (choices, index) => {
      input.max = choices.length - 1;
      input.value = index;
      value.textContent = input.ariaValueText = choices[index];
      value.style.minWidth = `${Math.max(...choices.map((choice) => choice.length))}ch`;
    };
    return { node: element("div", { className: "slider" }, name, input, value), show, input };
  }

  function stepper(name, choose) {
    const made = slider(name, choose);
    for (const [text, by] of [["previous", -1], ["next", 1]]) {
      const button = element("button", { type: "button" }, text);
      button.addEventListener("click", () => {
        made.input.stepUp(by);
        choose(made.input.valueAsNumber);
      });
      made.node.append(button);
    }
    return made;
  }

  const makers = { checkbox, menu, slider, stepper };
  const shown = controls.map(({ name, kind }, at) =>
    makers[kind](name, (index) => {
      setting[at] = choicesOf(at)[index];
      redraw();
    }),
  );

  function redraw() {
    shown.forEach(({ node, show }, at) => {
      const choices = choicesOf(at);
      if (!choices.includes(setting[at])) setting[at] = choices[0];
      node.hidden = choices.length < 2;
      show(choices, choices.indexOf(setting[at]));
    });
    const [frame] = framesUpTo(setting.length);
    Object.assign(image, { src: frame.file, alt: frame.alt });
  }

  figure.prepend(element("div", { className: "controls" }, ...shown.map(({ node }) => node)));
  redraw();
}
