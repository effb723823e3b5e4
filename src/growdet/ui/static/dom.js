// Making elements. Text only ever goes in as text, so no name can become markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const icon = (name) => svg("svg", {}, svg("use", { href: `#i-${name}` }));

/** For a button that is over something else after its click, which the rest of a double click must not touch. */
export const singleClick = (act) => (event) => event.detail > 1 || act();

export const iconButton = (name, title, onclick) =>
  element("button", { className: "icon", title, ariaLabel: title, onclick }, icon(name));

export function tinted(node, colour) {
  node.style.setProperty("--tint", colour);
  return node;
}

const RETRY_MS = 2000;

/** Show a picture, and ask for it again for as long as it fails. */
export function showPicture(image, url) {
  if (image.dataset.url === url) return image;
  image.src = image.dataset.url = url;
  image.onload = () => image.classList.remove("failed");
  image.onerror = () => {
    image.classList.add("failed");
    setTimeout(() => image.isConnected && image.dataset.url === url && (image.src = url), RETRY_MS);
  };
  return image;
}

const drawn = new WeakMap();

/** Fill `node` with what `make` returns, unless it already shows these `facts`. */
export function fill(node, facts, make) {
  const signature = JSON.stringify(facts);
  if (drawn.get(node) === signature) return;
  drawn.set(node, signature);
  node.replaceChildren(...make().filter(Boolean));
}

/** Untouched if it is the same, so that a screen reader does not repeat it. */
export const setText = (node, text) => fill(node, text, () => [text]);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

let toastTimer;

export function toast(message) {
  Object.assign($("#toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), 5000);
}
