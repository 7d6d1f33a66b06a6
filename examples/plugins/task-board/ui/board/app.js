import { acceptTasks, findElement } from '../entry.js';
import { config, invoke, listeners, request } from '../host.js';

/** @typedef {{ id: string, title: string, done: boolean }} Task */

const FILTER = { scope: 'workspace', key: 'hide-done' };
const ACTIVATION_DELAY_MS = 1000;
const hideDone = findElement('#hide-done');
const list = findElement('fieldset');
/** @type {ReturnType<typeof setTimeout> | undefined} */
let activationTimer;
/** @type {Task[]} */
let tasks = [];

function renderTasks() {
  const focused = document.activeElement?.id ?? '';
  const shown = tasks.filter(({ done }) => !(done && hideDone.checked));
  if (config.order === 'newest') shown.reverse();
  const previousIds = [...list.querySelectorAll('input')].map(({ id }) => id);
  // When rows move, a repeated click would act on the task that is now under the pointer.
  if (shown.some(({ id }, index) => index < previousIds.length && id !== previousIds[index])) {
    list.disabled = true;
    clearTimeout(activationTimer);
    activationTimer = setTimeout(() => {
      list.disabled = false;
      if (document.activeElement === document.body) document.getElementById(focused)?.focus();
    }, ACTIVATION_DELAY_MS);
  }
  findElement('ul').replaceChildren(...shown.map(renderTask));
  document.getElementById(focused)?.focus();
  request('window.setTitle', { title: `Task board (${tasks.filter(({ done }) => !done).length} open)` });
}

/** @param {Task} task */
function renderTask({ id, title, done }) {
  const item = findElement('template').content.cloneNode(true);
  const checkbox = Object.assign(findElement('input', item), { id, checked: done });
  checkbox.addEventListener('change', () =>
    invoke('tasks.mark', { id, done: checkbox.checked }).finally(renderTasks),
  );
  findElement('span', item).textContent = title;
  findElement('button', item).addEventListener('click', () => invoke('tasks.remove', { id }));
  return item;
}

// The second click of a slow double-click can come after the delay.
list.addEventListener(
  'click',
  (/** @type {MouseEvent} */ event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
hideDone.addEventListener('change', () => {
  request('storage.set', { ...FILTER, value: hideDone.checked });
  renderTasks();
});
findElement('#copy').addEventListener('click', async () => {
  const text = tasks.map(({ title, done }) => `- [${done ? 'x' : ' '}] ${title}\n`).join('');
  await request('clipboard.write', { text });
  await request('notification.show', { message: 'Copied as Markdown.' });
});
listeners.set('tasks', (updatedTasks) => {
  tasks = updatedTasks;
  renderTasks();
});

findElement('h1').textContent = config.heading;
hideDone.checked = (await request('storage.get', FILTER)).value === true;
tasks = await invoke('tasks.watch');
renderTasks();
await acceptTasks('board-draft');
