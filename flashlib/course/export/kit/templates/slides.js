const slides = [...document.querySelectorAll("section")];
const steps = { ArrowRight: 1, ArrowDown: 1, PageDown: 1, " ": 1, ArrowLeft: -1, ArrowUp: -1, PageUp: -1 };
let speaker = null;

const current = () => Math.min(Math.max(Number(location.hash.slice(1)) || 1, 1), slides.length);
const go = (number) => location.replace(`#${Math.min(Math.max(number, 1), slides.length)}`);

function shrinkToFit(slide) {
  const room = slide.querySelector(".room"), body = slide.querySelector(".body");
  const picture = body.querySelector("img");
  body.classList.toggle("tall", Boolean(picture) && picture.naturalHeight > 0.65 * picture.naturalWidth);
  const overflows = () =>
    body.offsetHeight > room.offsetHeight || body.scrollWidth > room.offsetWidth;
  for (let size = 30; size > 8; size -= 0.5) {
    room.style.fontSize = `${size}px`;
    if (!overflows()) break;
  }
}

function show() {
  const slide = slides[current() - 1], next = slides[current()];
  document.body.style.setProperty("--scale", Math.min(innerWidth / 1280, innerHeight / 720));
  for (const other of slides) other.classList.toggle("shown", other === slide);
  shrinkToFit(slide);
  if (speaker && !speaker.closed) {
    const part = (of, name) => of.querySelector(name).innerHTML;
    speaker.document.body.innerHTML =
      `<h2>${current()}. ${part(slide, "h1")}</h2>${part(slide, "aside")}` +
      (next ? `<hr><div style="zoom: 0.6"><h2>Next: ${part(next, "h1")}</h2>${part(next, ".body")}</div>` : "");
  }
}

function openNotes() {
  speaker = window.open("", "notes", "width=760,height=800");
  speaker.document.title = "Notes";
  speaker.document.body.style.font = "20px/1.4 system-ui, sans-serif";
  speaker.onkeydown = onKey;
  show();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (key in steps) go(current() + steps[key]);
  else if (key === "Home") go(1);
  else if (key === "End") go(slides.length);
  else if (key === "n") openNotes();
  else if (key === "f") document.documentElement.requestFullscreen();
  else return;
  event.preventDefault();
}

window.onkeydown = onKey;
window.onclick = (event) => go(current() + (event.clientX < innerWidth / 4 ? -1 : 1));
window.onload = window.onhashchange = window.onresize = show;
