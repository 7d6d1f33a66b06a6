// Floating windows, which are outside the routed part of the page.

import { createButton, findElement, h } from './dom.js';
import { showView } from './view.js';

/** @import { View } from './types.js' */
/** @typedef {{ left: number, top: number, width: number, height: number }} Box */

const KEYBOARD_STEP_PIXELS = 16;
/** @type {Record<string, [number, number] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @type {Map<string, { element: HTMLElement, close: () => void }>} */
const windows = new Map();
let topZIndex = 0;

/**
 * Opens the window for `view`, or raises it if it is already open.
 * @param {string} plugin
 * @param {View} view
 */
export function openWindow(plugin, view) {
  const key = `${plugin}/${view.id}`;
  const opened = windows.get(key) ?? createWindow(key, plugin, view);
  windows.set(key, opened);
  opened.element.querySelector('header')?.focus();
}

export const closeWindows = () => windows.forEach(({ close }) => close());

/** @param {string} key @param {string} plugin @param {View} view */
function createWindow(key, plugin, view) {
  const opener = document.activeElement;
  const listenerController = new AbortController();
  const close = () => {
    listenerController.abort();
    element.remove();
    windows.delete(key);
    (opener instanceof HTMLElement && opener.isConnected ? opener : findElement('main')).focus();
  };
  const title = h('strong', {}, view.title);
  const setTitle = (/** @type {string} */ text) => title.replaceChildren(h('span', {}, text));
  const shown = showView(plugin, view.id, { close, setTitle }, listenerController.signal);
  const closeButton = Object.assign(createButton('\u00d7', close, 'quiet'), { ariaLabel: 'Close window' });
  // The plugin id is always shown, so that a title cannot impersonate the host.
  const bar = h('header', { tabIndex: 0, title: 'Drag or use the arrow keys to move' }, title);
  bar.append(h('span', 'muted', plugin), closeButton);
  const resizeHandle = h('button', { className: 'grip', ariaLabel: 'Resize with the arrow keys' });
  const element = h('section', { className: 'window', role: 'dialog', ariaLabel: view.title });
  element.append(bar, shown, resizeHandle);

  const minimumSize = { width: view.minimumSize?.width || 260, height: view.minimumSize?.height || 320 };
  const size = { width: view.defaultSize?.width || 360, height: view.defaultSize?.height || 500 };
  const margin = 32 * (windows.size + 1);
  let box = { ...size, left: innerWidth - size.width - margin, top: innerHeight - size.height - margin };
  /** Keeps the whole window on the screen. @param {Partial<Box>} change */
  const setBounds = (change) => {
    box = { ...box, ...change };
    box.width = clamp(box.width, minimumSize.width, innerWidth);
    box.height = clamp(box.height, minimumSize.height, innerHeight);
    box.left = clamp(box.left, 0, innerWidth - box.width);
    box.top = clamp(box.top, 0, innerHeight - box.height);
    for (const [name, value] of Object.entries(box)) element.style.setProperty(name, `${value}px`);
  };
  const getBounds = () => box;
  trackDrag(bar, getBounds, (from, x, y) => setBounds({ left: from.left + x, top: from.top + y }));
  trackDrag(resizeHandle, getBounds, (from, x, y) =>
    setBounds({ width: from.width + x, height: from.height + y }),
  );
  addEventListener('resize', () => setBounds({}), { signal: listenerController.signal });
  const raiseWindow = () =>
    element.contains(document.activeElement) && (element.style.zIndex = String(++topZIndex));
  element.addEventListener('focusin', raiseWindow);
  // A click in the frame is visible here only as a `blur` event.
  addEventListener('blur', () => setTimeout(raiseWindow), { signal: listenerController.signal });
  element.addEventListener('keydown', (event) => event.key === 'Escape' && close());
  setBounds({});
  findElement('#windows').append(element);
  return { element, close };
}

/**
 * Reports how far `handle` is moved, by the pointer or the arrow keys.
 * @param {HTMLElement} handle
 * @param {() => Box} getBounds
 * @param {(from: Box, x: number, y: number) => void} onMove
 */
function trackDrag(handle, getBounds, onMove) {
  handle.addEventListener('keydown', (event) => {
    const arrow = ARROWS[event.key];
    if (!arrow) return;
    event.preventDefault();
    onMove(getBounds(), arrow[0] * KEYBOARD_STEP_PIXELS, arrow[1] * KEYBOARD_STEP_PIXELS);
  });
  handle.addEventListener('pointerdown', (start) => {
    if (start.button !== 0 || /** @type {Element} */ (start.target).closest('.quiet')) return;
    const from = getBounds();
    handle.setPointerCapture(start.pointerId);
    // A frame under the pointer would otherwise receive the pointer events.
    document.body.classList.add('dragging');
    handle.onpointermove = (event) =>
      onMove(from, event.clientX - start.clientX, event.clientY - start.clientY);
  });
  handle.addEventListener('lostpointercapture', () => {
    handle.onpointermove = null;
    document.body.classList.remove('dragging');
  });
}

/** @param {number} value @param {number} minimumSize @param {number} maximum */
const clamp = (value, minimumSize, maximum) => Math.min(Math.max(value, minimumSize), maximum);
