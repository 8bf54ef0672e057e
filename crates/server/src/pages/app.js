// @ts-check
// Conveniences only: every page also works without this script.

/** @param {HTMLButtonElement} button It follows the text that it copies. */
function enableCopy(button) {
  const source = button.previousElementSibling;
  if (!source) return;
  button.hidden = false;
  button.addEventListener("click", async () => {
    getSelection()?.selectAllChildren(source);
    try {
      await navigator.clipboard.writeText(source.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C to copy";
    }
  });
  button.addEventListener("blur", () => {
    button.textContent = "Copy";
  });
}

/** @param {HTMLElement} chart */
function enableReading(chart) {
  const plot = chart.querySelector("div.plot");
  const output = chart.querySelector("output");
  if (!(plot instanceof HTMLElement) || !output) return;
  const points = Array.from(plot.querySelectorAll("i"));
  const texts = points.map((point) => point.title);
  for (const point of points) point.removeAttribute("title");
  let current = -1;

  /** @param {number} wanted */
  const show = (wanted) => {
    points[current]?.classList.remove("current");
    current = Math.max(0, Math.min(points.length - 1, wanted));
    points[current]?.classList.add("current");
    output.textContent = texts[current] ?? "";
  };
  /** @param {PointerEvent} event */
  const follow = (event) => {
    const x = event.clientX - plot.getBoundingClientRect().left;
    show(points.findLastIndex((point) => point.offsetLeft <= x));
  };
  plot.tabIndex = 0;
  output.textContent = "Point at the chart, touch it, or use the arrow keys to read its values.";
  plot.addEventListener("pointermove", follow);
  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("keydown", (event) => {
    /** @type {Record<string, number | undefined>} */
    const targets = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: points.length };
    const target = targets[event.key];
    if (target === undefined) return;
    event.preventDefault();
    show(target);
  });
}

/** @param {HTMLButtonElement} button */
function enableSelectAll(button) {
  const boxes = Array.from(button.form?.querySelectorAll("input") ?? []).filter((box) => box.dataset.selectAll);
  button.hidden = false;
  button.addEventListener("click", () => {
    const isChecked = !boxes.every((box) => box.checked);
    for (const box of boxes) box.checked = isChecked;
    button.textContent = isChecked ? "Select none" : "Select all shown";
  });
}

for (const button of document.querySelectorAll("button")) {
  if (button.classList.contains("copies")) enableCopy(button);
  if (button.classList.contains("selects-all")) enableSelectAll(button);
}
for (const figure of document.querySelectorAll("figure")) enableReading(figure);
