// Keeps a repeated click from acting on a control that took the position of the one it was aimed at.

/** How long a button ignores the pointer after it appears in the position of another control. */
export const ACTIVATION_DELAY_MS = 1000;

/**
 * Makes `button` ignore the pointer for `delayMs`. The keyboard needs no delay, as focus never moves
 * to a button with another label.
 * @param {HTMLElement} button
 */
export function delayActivation(button, delayMs = ACTIVATION_DELAY_MS) {
  if (delayMs <= 0) return button;
  button.ariaDisabled = 'true';
  setTimeout(() => (button.ariaDisabled = null), delayMs);
  return button;
}

/** Cancels clicks on delayed buttons, and the rest of a double-click unless it stays on one field or link. */
export function filterClicks() {
  /** @type {Element | null} */
  let firstControl = null;
  /** @param {MouseEvent} event */
  const filterClick = (event) => {
    const target = /** @type {Element} */ (event.target).closest('a, button, input, label');
    const control = target instanceof HTMLLabelElement ? target.control : target;
    // `detail` counts consecutive clicks, and is 0 for the keyboard.
    if (event.detail === 1) firstControl = control;
    if (!control || event.detail === 0) return;
    const isRepeated = event.detail > 1 && (control !== firstControl || control instanceof HTMLButtonElement);
    if (!isRepeated && !control.ariaDisabled) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', filterClick, { capture: true });
}
