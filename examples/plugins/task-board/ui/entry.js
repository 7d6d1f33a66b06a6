// The input for a new task, shared by both views. The sandbox allows no forms.

import { invoke, request } from './host.js';

/** @param {string} selector @param {ParentNode} [root] @returns {any} */
export const findElement = (selector, root = document) => root.querySelector(selector);

const errorElement = findElement('#problem');
addEventListener('unhandledrejection', (event) => {
  event.preventDefault();
  errorElement.textContent = event.reason.message;
});

/** @type {HTMLInputElement} */
const entry = findElement('#entry');

/**
 * @param {string} draftKey Where the typed text is stored, as the host can unload a view at any time.
 * @param {(task: { title: string }) => unknown} [onAdded]
 */
export async function acceptTasks(draftKey, onAdded) {
  const draft = { scope: 'workspace', key: draftKey };
  const saveDraft = () => request('storage.set', { ...draft, value: entry.value });
  entry.value = (await request('storage.get', draft)).value ?? '';
  entry.addEventListener('input', saveDraft);

  const button = findElement('#add');
  button.addEventListener('click', async () => {
    const title = entry.value;
    if (!title.trim()) return;
    errorElement.textContent = entry.value = '';
    const task = await invoke('tasks.add', { title })
      .catch((error) => {
        entry.value = `${title} ${entry.value}`.trim();
        throw error;
      })
      .finally(saveDraft);
    await onAdded?.(task);
  });
  entry.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' || event.isComposing) return;
    event.preventDefault();
    button.click();
  });
  entry.disabled = false;
}
