// The light or dark theme. It follows the system's preference until the user selects one.

import { findElement } from './dom.js';

const TOKENS = 'background surface surface-raised border text text-muted accent accent-contrast danger';
const systemIsDark = matchMedia('(prefers-color-scheme: dark)');

/** Returns the current theme's `--echo-*` color tokens, which views receive. */
export function getThemeTokens() {
  const style = getComputedStyle(document.documentElement);
  const names = TOKENS.split(' ').map((token) => `--echo-${token}`);
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(name).trim()]));
}

/** @param {() => void} onChange */
export function watchTheme(onChange) {
  const toggle = findElement('#theme');
  const isDark = () => (localStorage.theme ? localStorage.theme === 'dark' : systemIsDark.matches);
  const applyTheme = () => {
    document.documentElement.dataset.theme = isDark() ? 'dark' : 'light';
    toggle.textContent = isDark() ? 'Light theme' : 'Dark theme';
    onChange();
  };
  toggle.addEventListener('click', () => {
    localStorage.theme = isDark() ? 'light' : 'dark';
    applyTheme();
  });
  systemIsDark.addEventListener('change', applyTheme);
  applyTheme();
}
